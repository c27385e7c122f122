"""Makes the files that a Python program writes go on from one generation to the next.

A new generation runs the set-up and the *prologue*, the code between `State` and the loop, again.
An old one runs its `finally` blocks early. Neither may show in the job's files. So in those phases
the program is given a *stand-in*, a file in memory, in place of the real one.

Begin with `opening`, which takes the place of the built-in `open`. `ledger` knows what is open and
what earlier generations wrote, and `resuming` turns the stand-ins into the real files. `printed`
does the same for standard output, and `hdf5` for h5py. `muting` is for an old generation.
`appending` notes which bytes of a shared file are this job's.
"""

import atexit

from marea.runtime import launch, watch
from marea.runtime.outputs import muting, opening, resuming, stand_ins
from marea.runtime.outputs.ledger import is_continued
from marea.runtime.outputs.opening import open

__all__ = ["guard", "is_continued", "open"]


def guard() -> None:
    """Begin to watch the program's files. Importing marea does this in a job."""
    if watch.start(resumed=launch.resumed()):
        opening.install()
        watch.MAPPING_LISTENERS.append(stand_ins.note_mapping)
        atexit.register(muting.finish)
        atexit.register(resuming.finish)
