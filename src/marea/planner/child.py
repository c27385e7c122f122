"""The asker's end of a search. Whatever the child does, the outcome is an `Answer`."""

import os
import pwd
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from marea.model.application import Own, Question
from marea.model.units import MIB, Seconds, format_duration
from marea.selection.answer import Answer

START_UP: Seconds = 60
"""Allowed beyond the search's own timeout, which the child enforces once it has loaded."""

MAX_ANSWER_BYTES = 256 * MIB


class Search:
    """It has ended when `fileno()` is readable, and is overdue after `patience`."""

    def __init__(
        self,
        question: Question,
        *,
        environment: Mapping[str, str] | None = None,
        owner: pwd.struct_passwd | None = None,
        quiet: bool = True,
    ) -> None:
        """With `owner`, the child is that user before it runs anything."""
        self._application = question.application
        self.patience = question.application.timeout + START_UP
        rights: dict[str, Any] = {}
        if owner:
            groups = os.getgrouplist(owner.pw_name, owner.pw_gid)
            rights = {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": groups}
        # Files, since a pipe would stay open in any process that a model leaves behind.
        self._reply = tempfile.TemporaryFile()  # noqa: SIM115
        with tempfile.TemporaryFile() as asked:
            asked.write(msgspec.msgpack.encode(question))
            asked.seek(0)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "marea.planner"],
                stdin=asked,
                stdout=self._reply,
                stderr=subprocess.DEVNULL if quiet else None,
                env={**(environment or os.environ), "OPENBLAS_NUM_THREADS": "1"},
                cwd="/",
                start_new_session=True,
                **rights,
            )
        self._ended = os.pidfd_open(self._process.pid)

    def fileno(self) -> int:
        return self._ended

    def wait(self) -> Answer:
        try:
            select.select([self], [], [], self.patience)
        finally:
            answer = self.finish()
        return answer

    def finish(self) -> Answer:
        """End the child, if it has not ended, and all that it started."""
        overdue = not select.select([self], [], [], 0)[0]
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        status = self._process.wait()
        os.close(self._ended)
        with self._reply as reply:
            reply.seek(0)
            with suppress(msgspec.DecodeError):
                return msgspec.msgpack.decode(reply.read(MAX_ANSWER_BYTES), type=Answer)
        return Answer(error=self._post_mortem(-signal.SIGALRM if overdue else status))

    def _post_mortem(self, status: int) -> str:
        model, timeout = self._application.model, format_duration(self._application.timeout)
        what = "the search"
        if isinstance(model, Own):
            what += f" with the model {os.path.basename(model.path)}"
        if status == -signal.SIGALRM:
            return f"{what} took over {timeout}; make it quicker, or raise timeout"
        how = signal.strsignal(-status) if status < 0 else f"exit code {status}"
        return f"{what} ended without an answer ({how}); `marea plan` shows what it prints"
