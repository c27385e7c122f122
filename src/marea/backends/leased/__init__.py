"""Runs jobs on nodes that are leased from a site's own batch system, whichever that is."""
