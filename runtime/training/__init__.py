"""The one training loop and the one evaluator, and the collectors that feed them."""
