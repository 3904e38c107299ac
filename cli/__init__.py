"""The `studyctl` command."""
