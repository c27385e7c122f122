"""The records that every other package shares: jobs, clusters, allocations and units."""
