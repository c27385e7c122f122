"""Keeps the output of a launch whole where its script has redirected it. See `transcript`."""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from marea.backends.supervisor import streams
from marea.backends.supervisor.rollback import Bookmark
from marea.backends.supervisor.transcript import Transcript

if TYPE_CHECKING:
    from marea.backends.supervisor.job import Job
    from marea.backends.supervisor.launch import Launch


class Redirections:
    def __init__(self, job: "Job", launch: "Launch") -> None:
        self._job, self._launch = job, launch
        self._transcripts: dict[str, Transcript] = {}
        context = launch.context
        seen = list(job.outputs)
        for name, descriptor in (("stdout", context.stdout), ("stderr", context.stderr)):
            is_data = streams.is_file(descriptor) or stat.S_ISFIFO(os.fstat(descriptor).st_mode)
            if is_data and not any(os.path.sameopenfile(descriptor, each) for each in seen):
                self._transcripts[name] = Transcript(descriptor, partial(self._place, name))
                seen.append(descriptor)

    @property
    def by_destination(self) -> Mapping[int, Transcript]:
        return {each.destination: each for each in self._transcripts.values()}

    def lengths(self) -> dict[str, int]:
        """How much has been printed to each stream of which there is a whole copy."""
        lengths = {name: each.length for name, each in self._transcripts.items()}
        return {name: length for name, length in lengths.items() if length is not None}

    def keep(self) -> None:
        for transcript in self._transcripts.values():
            transcript.keep()

    def close(self) -> None:
        for transcript in self._transcripts.values():
            transcript.close()

    def go_back(self, mark: Bookmark, *, has_cut_stdout: bool) -> None:
        """After a fault, the program is about to print again all that followed `mark`."""
        for name, transcript in self._transcripts.items():
            if name in mark.printed:
                is_cut = has_cut_stdout and name == "stdout"
                transcript.rewind(mark.printed[name], expect_repeats=not is_cut)
            else:
                transcript.close()

    async def restore(self, mark: Bookmark | None) -> None:
        """The script runs again: give each destination what was printed before `mark`.

        A program that saves itself has no mark, and gets all that it had printed.
        """
        shelf = self._launch.checkpointer.lasting
        for name, transcript in self._transcripts.items():
            if shelf.is_readable and (mark is None or name in mark.printed):
                transcript.adopt(shelf.transcript(name))
            length = transcript.length if mark is None else mark.printed.get(name)
            if length is not None and length <= (transcript.length or 0):
                await self._restore(transcript, length)
                continue
            transcript.close()
            if length or (mark and name == "stdout" and _was_emptied(transcript, mark)):
                streams.tell(
                    self._job.outputs[-1],
                    f"marea: warning: the script has redirected this launch's {name}, and no copy "
                    "was kept of what it had printed there before its checkpoint\n",
                )

    async def _restore(self, transcript: Transcript, length: int) -> None:
        job_output = self._job.outputs[0]
        has_all = transcript.has_arrived(transcript.length or 0, job_output)
        has_enough = has_all or transcript.has_arrived(length, job_output)
        transcript.rewind(length, expect_repeats=has_all)
        try:
            for block in () if has_enough else transcript.blocks():
                await streams.write_all(transcript.destination, block)
        except OSError as error:
            self._job.output.note_failure(transcript.destination, error)

    def _place(self, name: str) -> Path | None:
        launch = self._launch
        generations = filter(None, (launch.current, launch.incoming))
        if launch.checkpointer.stopper or any(each.channel for each in generations):
            with suppress(OSError):
                return launch.checkpointer.lasting.new_transcript(name)
        return None


def _was_emptied(transcript: Transcript, mark: Bookmark) -> bool:
    is_same = mark.output == os.readlink(f"/proc/self/fd/{transcript.destination}")
    return is_same and os.fstat(transcript.destination).st_size < mark.size
