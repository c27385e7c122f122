"""Meters that are a tool's running output, for where powercap is closed to ordinary users."""

import ctypes
import os
import signal
import subprocess
from abc import abstractmethod
from pathlib import Path

from marea.backends.meters.base import Meter, MeterError
from marea.formats.meters.perf import read_count
from marea.formats.meters.perfctr import Timeline
from marea.formats.meters.reading import UnknownEnergyError, add_domains

INTERVAL_MS = 250
PERF_EVENTS = Path("/sys/bus/event_source/devices/power/events")
_PR_SET_PDEATHSIG = 1


class _Tool(Meter):
    """Its output waits in a pipe until it is taken."""

    def __init__(self, command: list[str]) -> None:
        prctl = ctypes.CDLL(None).prctl
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=os.environ | {"LC_ALL": "C"},
                start_new_session=True,
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
            )
        except OSError as error:
            raise MeterError(f"cannot run {command[0]}: {error.strerror}") from None
        assert self._process.stdout
        self._output = self._process.stdout
        os.set_blocking(self._output.fileno(), False)
        self._unfinished, self._lines, self._taken = b"", 0, 0.0
        self._opening: list[str] = []

    def take(self) -> float:
        ended = self._process.poll() is not None
        *lines, self._unfinished = (self._unfinished + (self._output.read() or b"")).split(b"\n")
        try:
            for raw in lines:
                line, self._lines = raw.decode(errors="replace"), self._lines + 1
                if len(self._opening) < 8 and line.strip("- ") and not line.startswith("CPU "):
                    self._opening.append(" ".join(line.split())[:200])
                self._feed(line, self._lines)
            joules = self._joules()
        except UnknownEnergyError as cause:
            raise MeterError(f"{self.name}: {cause}") from None
        if ended:
            raise MeterError(
                f"{self.name} ended: {' '.join(self._opening[:2]) or 'without a word'}"
            )
        taken, self._taken = self._taken, joules
        return joules - taken

    def close(self) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._output.close()

    @abstractmethod
    def _feed(self, line: str, at: int) -> None: ...

    @abstractmethod
    def _joules(self) -> float:
        """Since it began."""


class Perf(_Tool):
    name = "perf"

    def __init__(self) -> None:
        domains = ["pkg", *["ram"] * (PERF_EVENTS / "energy-ram").exists()]
        events = ",".join(f"power/energy-{domain}/" for domain in domains)
        self._sum, self._complaint = 0.0, ""
        super().__init__(["perf", "stat", "-a", "-x", ",", "-I", str(INTERVAL_MS), "-e", events])

    def _feed(self, line: str, at: int) -> None:
        if count := read_count(line, at):
            self._sum += count.joules or 0.0
            if count.domain == "package":
                self._complaint = count.complaint.partition(": ")[2]

    def _joules(self) -> float:
        if self._complaint:
            raise UnknownEnergyError(self._complaint)
        return self._sum


class Likwid(_Tool):
    name = "LIKWID"

    def __init__(self) -> None:
        ids = Path("/sys/devices/system/cpu").glob("cpu[0-9]*/topology/physical_package_id")
        sockets = len({path.read_text() for path in ids}) or 1
        threads = "@".join(f"S{socket}:0" for socket in range(sockets))
        self._timeline = Timeline()
        options = ["-c", threads, "-g", "ENERGY", "-O", "-t", f"{INTERVAL_MS}ms"]
        super().__init__(["likwid-perfctr", *options, "sleep", "infinity"])

    def _feed(self, line: str, at: int) -> None:
        self._timeline.feed(line, at)

    def _joules(self) -> float:
        return (add_domains(self._timeline.joules) or 0.0) if self._timeline.joules else 0.0
