"""Keeps one job, rule or file from stopping the queue.

Begin with `scheduler`, which runs the engine and replaces it after an exception. `diagnosis` finds
the job or the part that is at fault, `fallbacks` says how the engine does without it, and `faults`
keeps what users are told. `watchdog` turns code that never returns into an exception.
"""
