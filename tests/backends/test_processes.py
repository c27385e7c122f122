"""Which of a rank's processes is told to save itself."""

import signal
import subprocess
import sys

import pytest

from marea.backends import processes

CATCH = "signal.signal(signal.SIGUSR1, print)"
WAIT = "print(os.getpid(), flush=True); sys.stdin.read()"
FORK = "os.fork() and sys.exit(os.wait()[1])"
RUN = f"subprocess.run([sys.executable, '-c', 'import os, signal, sys; {CATCH}; {WAIT}'])"


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        pytest.param([CATCH, FORK, WAIT], "head", id="a fork has only inherited the handler"),
        pytest.param([CATCH, FORK, FORK, WAIT], "head", id="and so has a fork of that"),
        pytest.param([FORK, CATCH, WAIT], "last", id="a fork has set its own"),
        pytest.param([CATCH, RUN], "last", id="a wrapper runs a program"),
        pytest.param([FORK, WAIT], "none", id="nobody catches it"),
    ],
)
def test_a_signal_goes_to_the_innermost_process_that_set_a_handler(steps, expected):
    program = "; ".join(["import os, signal, subprocess, sys", *steps])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as head:
        pids = {"head": head.pid, "last": int(head.stdout.readline()), "none": None}
        assert processes.catcher(head.pid, signal.SIGUSR1) == pids[expected]
