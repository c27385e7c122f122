"""The ways in which a program may spread a value over its ranks."""
