"""Manifests, their rules, and the plans and records that follow from them."""
