#!/bin/bash
# A batch script that suits both queues. Slurm passes over the #MAREA line, which overrides the rest.
#
#   cd examples && marea submit heat.sh
#
#SBATCH --job-name=heat
#SBATCH --ntasks=2
#SBATCH --time=10:00
#SBATCH --output=heat-%j.out
#MAREA --ntasks=1-4 --malleable

set -e

# Only this line is started again when the job is resized.
srun python heat.py --size 600 --steps 20000 --output "plate-$SLURM_JOB_ID.npy"

# This runs once, after the last generation.
python -c "import numpy; print('hottest cell', numpy.load('plate-$SLURM_JOB_ID.npy').max())"
