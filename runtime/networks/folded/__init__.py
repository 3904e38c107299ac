"""A fast form of the MLP and of Adam, for games that declare a Layout."""
