"""`marea dashboard`: a read-only client of the server, which serves a live page and metrics."""
