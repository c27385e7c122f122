"""A Python environment of its own, into which pip installs marea as it would for a user."""

import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run(*words, **how):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **how)
    assert done.returncode == 0, done
    return done.stdout


class Environment:
    """It borrows the dependencies and MPI from the tests' environment, so it needs no network."""

    def __init__(self, folder):
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        self.bin = folder / "bin"
        self.python = self.bin / "python"
        self.packages = next(folder.glob("lib/python*/site-packages"))
        (self.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        for name in ("bin", "lib"):
            for part in Path(sys.prefix, name).iterdir():
                if part.name.startswith(("mpi", "hydra", "libmpi")):
                    (folder / name / part.name).symlink_to(part)

    def install(self, source, *options):
        """`source` is a wheel or a source tree."""
        pip = sys.executable, "-m", "pip", "--python", self.python
        run(*pip, "install", "--no-deps", "--no-index", "--no-build-isolation", *options, source)
