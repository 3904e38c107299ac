"""The estimates and tests behind a report's verdicts and comparisons."""
