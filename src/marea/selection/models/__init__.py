"""Performance models: machines and a split go in, a predicted time comes out."""
