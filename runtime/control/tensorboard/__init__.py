"""TensorBoard event files, as a view of each work item's progress.jsonl."""
