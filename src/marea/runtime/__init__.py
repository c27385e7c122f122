"""What runs inside a user's program."""
