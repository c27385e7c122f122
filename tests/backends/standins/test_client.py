"""The program behind a stand-in, against a supervisor that the test plays."""

import marshal
import os
import signal
import socket
import subprocess
import sys

from marea.backends.standins import client


def test_a_signal_that_comes_after_the_answer_does_not_lose_it():
    address = f"marea-test-{os.urandom(8).hex()}"
    command = [sys.executable, "-IS", client.__file__, address, "srun", "true"]
    with socket.socket(socket.AF_UNIX) as door:
        door.bind(f"\0{address}")
        door.listen()
        with subprocess.Popen(command, stderr=subprocess.PIPE) as srun:
            with door.accept()[0] as peer:
                peer.recv(int.from_bytes(peer.recv(4), "big"), socket.MSG_WAITALL)
                while not catches(srun.pid, signal.SIGTERM):
                    os.sched_yield()
                srun.send_signal(signal.SIGSTOP)
                os.waitid(os.P_PID, srun.pid, os.WSTOPPED)
                peer.sendall(marshal.dumps(7))
            srun.send_signal(signal.SIGTERM)
            srun.send_signal(signal.SIGCONT)
            assert (srun.communicate()[1], srun.returncode) == (b"", 7)


def catches(pid, number):
    with open(f"/proc/{pid}/status") as status:
        mask = next(line.split()[1] for line in status if line.startswith("SigCgt"))
    return int(mask, 16) >> (number - 1) & 1
