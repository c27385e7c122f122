"""The marea command."""
