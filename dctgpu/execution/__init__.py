"""Input chunks, resuming, workers, Slurm and progress."""
