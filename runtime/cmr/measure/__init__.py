"""Measures saved models on twins, outside any study."""
