"""On the real cluster of scripts/slurm-sandbox."""
