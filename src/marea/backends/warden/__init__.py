"""Stands between a server and a supervisor that it must not trust, or that is in a cgroup."""
