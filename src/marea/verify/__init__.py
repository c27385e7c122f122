"""`marea verify`: runs a program with and without resizes, and compares what comes of it."""
