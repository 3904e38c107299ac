"""The mathematics that learners share, as pure functions."""
