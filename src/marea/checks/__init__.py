"""Decides whether a program can be resized without a change in its result.

The program's ranks write down fingerprints of their data, and this package compares those of the
real generation with those of rehearsals. It starts no process and reads no file: the supervisor and
`marea verify` each give it a `Stage` that does. Begin with `procedure`.
"""
