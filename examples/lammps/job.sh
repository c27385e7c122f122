#!/bin/bash
#MAREA --ntasks 1-4 --malleable --resize-by signal --stop-file stop
# LAMMPS catches no signal, but its `fix halt` can watch for a file. See melt.lmp.
srun lmp -in melt.lmp -log none "$@"
