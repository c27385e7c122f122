"""Slurm as a lessor, through the commands that every user has."""
