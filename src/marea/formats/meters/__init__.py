"""What energy meters print: LIKWID, perf, nvidia-smi and Slurm's accounting."""
