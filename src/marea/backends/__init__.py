"""What runs jobs: supervisors, MPI launchers and the machines under them."""
