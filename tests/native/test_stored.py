"""The checkpoints of `tests/stored`. Python's are here too, beside the library that C's need."""

import json
import shutil
import sys
import zlib

import pytest

from tests.native.toolchains import BIN, run
from tests.stored.test_v1 import NEWER, V1

pytestmark = pytest.mark.slow


@pytest.fixture(params=["python", "c"])
def resume(request, tmp_path):
    shutil.copytree(V1 / request.param, tmp_path, dirs_exist_ok=True)
    program = [sys.executable, V1 / "layouts.py"]
    if request.param == "c":
        program = [request.getfixturevalue("wheel").link(V1 / "layouts.c")]
    command, env = [BIN / "mpiexec", "-n", "1", *program], {"MAREA_CHECKPOINT_DIR": "saved"}
    return lambda: run(*command, env=env, cwd=tmp_path, check=False)


def test_a_program_resumes_from_its_checkpoint_with_each_layout_and_its_files(resume, tmp_path):
    done = resume()
    assert (done.returncode, "resuming at step 3" in done.stderr) == (0, True), done.stderr
    assert (tmp_path / "log.txt").read_text().split() == [*"01234"]
    assert (tmp_path / "late.txt").read_text().split() == [*"34"]


def test_a_newer_checkpoint_is_refused_and_left_as_it_is(resume, tmp_path):
    index = tmp_path / "saved/step-3/index"
    head, _, body = index.read_bytes().partition(b"\n")
    if head.startswith(b"{"):
        head = json.dumps(json.loads(head) | {"marea_checkpoint": NEWER}).encode()
    else:
        body = NEWER.to_bytes(8, "little") + body[8:]
        head = b"%b%08x" % (head[:-8], zlib.crc32(body))
    index.write_bytes(newer := head + b"\n" + body)
    done = resume()
    assert done.returncode
    assert "newer marea" in done.stderr or "another version" in done.stderr
    assert index.read_bytes() == newer
