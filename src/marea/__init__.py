"""A batch queue whose MPI jobs grow, shrink and move while they run.

The names here are for use inside a program. Each loads when it is first used, so that the queue's
commands start without NumPy or MPI.
"""

import os

TYPE_CHECKING = False  # Type checkers know the name, and `typing` is slow to import.

__all__ = ["Block", "Retired", "State", "resumed", "split"]

if TYPE_CHECKING:
    from marea.runtime.block import Block, split
    from marea.runtime.launch import Retired, resumed
    from marea.runtime.state import State
else:
    _MODULES = {
        "Block": "block",
        "Retired": "launch",
        "State": "state",
        "resumed": "launch",
        "split": "block",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'marea' has no attribute {name!r}")
        from importlib import import_module

        globals()[name] = getattr(import_module(f"marea.runtime.{_MODULES[name]}"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})


if "MAREA_SUPERVISOR" in os.environ:
    from marea.runtime.abort import abort_on_exception

    abort_on_exception()
