"""A game as arrays, built from its listed transitions or learned from play."""
