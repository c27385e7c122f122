"""Energy profiles, energy placement, and the rules for sleep and for a power cap. No I/O."""
