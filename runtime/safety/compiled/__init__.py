"""Safety tasks whose rollouts run as one compiled program."""
