"""Choosing machines for an application: requirements, performance models, mappers, searches."""
