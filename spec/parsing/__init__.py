"""From YAML to models, with errors that name their place in the file."""
