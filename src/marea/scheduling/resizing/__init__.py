"""How big: the choices of size for jobs with a range."""
