"""Runs numbered inputs in a child process, under caps on memory and on each input's CPU time.

An input depends on its number alone, so one that ends the child can be named, and run again.
"""

import json
import mmap
import os
import resource
import signal
import tempfile
import time
import traceback
from pathlib import Path

from marea.model.errors import InputError

SPARE_BYTES = 1 << 30
"""Of address space, beyond what the child has when it starts."""
CPU_SECONDS = 5
_INPUTS_FOR_A_CHILD = 300


class Hang(BaseException):
    pass


def run(attempt, numbers, cpu_seconds=CPU_SECONDS):
    """How many inputs gave a result, and what went wrong with each number that is a find."""
    numbers, finds = list(numbers), {}
    counts = memoryview(mmap.mmap(-1, 16)).cast("q")  # begun, accepted
    while counts[0] < len(numbers):
        with tempfile.TemporaryFile("w+", buffering=1) as report:
            if (child := os.fork()) == 0:
                try:
                    _work(attempt, numbers, counts, report, cpu_seconds)
                    os._exit(0)
                finally:
                    os._exit(1)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            report.seek(0)
            finds |= dict(map(json.loads, report))
        if status:
            finds[numbers[counts[0] - 1]] = f"the process ended with status {status}"
    return counts[1], finds


def _work(attempt, numbers, counts, report, cpu_seconds):
    def interrupt(*_):
        raise Hang(f"over {cpu_seconds} s of CPU time")

    size = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (size, size))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, interrupt)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    hard_limit = resource.getrlimit(resource.RLIMIT_CPU)[1]
    for number in numbers[counts[0] :][:_INPUTS_FOR_A_CHILD]:
        counts[0] += 1
        # These two end an input that is stuck in C, or that waits and so uses no CPU time.
        most = int(time.process_time() + 2 * cpu_seconds) + 1
        resource.setrlimit(resource.RLIMIT_CPU, (most, hard_limit))
        signal.alarm(200)
        try:
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
            try:
                attempt(number)
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
            counts[1] += 1
        except InputError:
            pass
        except BaseException as error:
            print(json.dumps([number, _describe(error)]), file=report)
            if isinstance(error, Hang | MemoryError):
                return


def _describe(error):
    """Its first line is the same for finds of one kind."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if "/marea/" in frame.filename] or frames
    places = [f"{Path(frame.filename).name}:{frame.lineno} {frame.name}" for frame in ours[::-1]]
    return f"{type(error).__name__} at {places[0]}\n{ascii(str(error))[:300]} < {places[1:5]}"
