"""What a task or a variant puts between an environment and its learners."""
