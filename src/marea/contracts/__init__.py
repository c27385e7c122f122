"""Rescheduling after GrADS: forecasts, contracts, the rescheduler and the metascheduler."""
