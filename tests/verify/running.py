"""`marea verify`, as a user runs it."""

import json
import os
import subprocess
import sys

from tests.examples.mpis import variables


def verify(folder, *words, expect=0, mpi="MPICH", scratch=None):
    done = subprocess.run(
        [sys.executable, "-m", "marea", "verify", *map(str, words)],
        cwd=folder,
        env=os.environ | variables(mpi, scratch),
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == expect, done.stdout + done.stderr
    return json.loads(done.stdout) if "--json" in words else done.stdout + done.stderr
