"""The pure engine: events and the time go in, actions come out."""
