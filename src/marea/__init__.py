"""A batch queue whose MPI jobs grow, shrink and move while they run."""
