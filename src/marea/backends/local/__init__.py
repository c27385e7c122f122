"""Runs jobs on this machine, whose shares are the cluster's nodes."""
