"""How a CMR study trains and measures its language models."""
