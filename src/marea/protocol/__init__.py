"""The messages between client, server, supervisor and runtime."""
