"""Named policies, assembled from the engine's choices and from entry points."""
