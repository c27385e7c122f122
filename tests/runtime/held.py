"""`held.py SCRIPT ARGUMENTS…` runs a program that cannot end until a file named `release` exists.

Its steps are drawn out ever more as their end nears, so a test's resizes fit on any machine.
"""

import os
import runpy
import sys
import time

import marea

real_steps = marea.State.steps


def held_steps(self, n):
    for step in real_steps(self, n):
        until = time.monotonic() + 2000 / (n - step) ** 2
        while time.monotonic() < until and not os.path.exists("release"):
            time.sleep(0.01)
        yield step


marea.State.steps = held_steps
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
