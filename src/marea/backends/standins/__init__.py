"""What a job finds on its PATH in place of srun, mpiexec, scancel and their kin."""
