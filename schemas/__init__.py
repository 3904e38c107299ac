"""JSON Schemas of the manifest, generated from its models."""
