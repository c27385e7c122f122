"""The small process that runs one job, and outlives the server."""
