"""A real warden, over a supervisor that does not do its duty. They need no other user."""

import ctypes
import os
import socket
import subprocess
import sys

import msgspec
import psutil
import pytest

from marea.backends.base import Order
from marea.backends.folder import Charter, JobFolder
from marea.model.allocation import Share
from marea.model.job import JobSpec
from marea.protocol import supervisor as say
from tests.live import until

pytestmark = pytest.mark.slow

WARDEN = """
import os, socket, subprocess, sys, time
from pathlib import Path
import msgspec
from marea.backends.folder import JobFolder
from marea.backends.warden import watch
from marea.protocol import supervisor as say

def supervise(charter, folder, control):
    peer, _ = control.accept()
    def send(message):
        peer.sendall(msgspec.json.encode(message) + b"\\n")
    daemon = "setsid sleep 600 >/dev/null & echo $!"
    subprocess.run(daemon, shell=True)
    exec(sys.argv[2])
    time.sleep(600)

watch.OVERDUE_SECONDS = 0.1
watch.UNDEAD_SECONDS = float(sys.argv[3])
folder = JobFolder(Path(sys.argv[1]))
watch.watch(folder.read_charter(), folder, socket.socket(fileno=0), supervise)
"""


class Ward:
    """Its job has started a daemon, and its supervisor then runs the line `conduct`."""

    def __init__(self, home, conduct, time_limit=None, undead_seconds=600):
        (home / "scratch").mkdir()
        self.folder, allocation = JobFolder(home), (Share("node", 1, 1),)
        order = Order(7, 0, JobSpec(), allocation, time_limit, "all")
        placement = say.Placement(allocation, ())
        self.folder.write_charter(Charter(say.VERSION, order, placement, str(home), 0, "boot"))
        with self.folder.listen() as control:
            self.server = self.folder.connect()
            command = [sys.executable, "-c", WARDEN, home, conduct, str(undead_seconds)]
            self.warden = subprocess.Popen(command, stdin=control, stdout=subprocess.PIPE)
        self.daemon = int(self.warden.stdout.readline())

    def send(self, request):
        self.server.sendall(msgspec.json.encode(request) + b"\n")

    def end(self):
        self.warden.communicate(timeout=60)
        self.server.close()
        assert not psutil.pid_exists(self.daemon)
        return self.folder.read_record().end


@pytest.mark.parametrize(
    "conduct",
    [
        "pass",
        "while True: send(say.Progress(7, 1, 1, None, 1.0))",
        "peer.sendall(b'no JSON\\n')",
        "while True: os.kill(os.getpid(), 19)",
    ],
    ids=["silent", "flooding", "garbled", "stopped"],
)
def test_a_job_is_ended_at_its_limit_although_its_supervisor_is(tmp_path, conduct):
    ward = Ward(tmp_path, conduct, time_limit=600)
    ward.send(say.SetTimeLimit(0.2))
    end = ward.end()
    assert (end.state, end.exit_code) == ("timeout", None)


def test_a_job_is_cancelled_although_its_supervisor_is_deaf_and_the_server_has_gone(tmp_path):
    ward = Ward(tmp_path, "pass")
    ward.send(say.Cancel())
    ward.server.shutdown(socket.SHUT_RDWR)
    assert ward.end().state == "cancelled"


def test_an_end_is_told_only_when_no_process_is_left_and_with_the_time_really_used(tmp_path):
    end = "say.Exited(7, 0.0, 'completed', 0, None, 0.0)"
    conduct = f"send(say.Record(1, 1, charter.placement, end={end}))"
    ward = Ward(tmp_path, f"while time.process_time() < 0.1: pass\n{conduct}")
    with ward.server.makefile("rb") as lines:
        records = (msgspec.json.decode(line, type=say.Record) for line in lines)
        told = next(record for record in records if record.end)
        assert not psutil.pid_exists(ward.daemon)
    assert (told.pid, told.end.state) == (ward.warden.pid, "completed")
    assert told.end.cpu_seconds >= 0.09
    assert ward.end() == told.end


def test_a_debugger_that_holds_on_to_a_killed_process_does_not_hold_the_job(tmp_path):
    ward, seize = Ward(tmp_path, "pass", undead_seconds=0.5), 0x4206
    if ctypes.CDLL(None).ptrace(seize, ward.daemon, None, None):
        ward.send(say.Cancel())
        ward.end()
        pytest.skip("this user may not trace a process")
    ward.send(say.Cancel())
    ward.warden.communicate(timeout=60)
    assert ward.folder.read_record().end.state == "cancelled"
    assert os.WTERMSIG(os.waitpid(ward.daemon, 0)[1]) == 9
    ward.server.close()


def test_a_change_that_follows_hard_on_another_is_told_too(tmp_path):
    wish = "send(say.Record(1, 1, charter.placement, wish=say.Wish(7, number, 2)))"
    ward = Ward(tmp_path, f"for number in range(1, 501): {wish}")
    until(lambda: (wish := ward.folder.read_record().wish) and wish.number == 500, "the last")
    ward.send(say.Cancel())
    assert ward.end().state == "cancelled"
