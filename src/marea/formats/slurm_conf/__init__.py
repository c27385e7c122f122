"""Slurm's configuration as a cluster. `reader` is the way in."""
