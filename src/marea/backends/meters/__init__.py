"""This machine's energy counters, as the server reads them while jobs run."""
