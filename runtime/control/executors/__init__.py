"""The places where work runs: this machine, or a Slurm cluster."""
