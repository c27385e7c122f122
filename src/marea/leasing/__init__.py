"""When to lease nodes from a site, and when to give them back. It is a rule of the engine."""
