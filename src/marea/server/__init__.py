"""The engine under the real clock, with its store and its socket."""
