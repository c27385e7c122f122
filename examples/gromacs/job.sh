#!/bin/bash
#MAREA --ntasks 1-4 --malleable --resize-by signal
# On TERM, mdrun writes argon.cpt and exits. With -cpi it resumes from that file if there is one,
# on any number of ranks, and appends to its output files.
set -e
if [ ! -e argon.tpr ]; then
    gmx -quiet genconf -f atom.gro -nbox 10 10 10 -o start.gro
    gmx -quiet grompp -f argon.mdp -p argon.top -c start.gro -o argon.tpr
fi
srun gmx_mpi -quiet mdrun -deffnm argon -cpi argon.cpt -pin off
