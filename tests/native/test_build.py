"""`marea build`, and the library's small pure functions."""

import json
import os
import shutil
import zlib

import pytest

from marea.native.library import SOURCES
from marea.protocol import runtime as protocol
from tests.native.toolchains import BIN, STRICT, marea, run

pytestmark = pytest.mark.slow


def test_a_second_call_only_prints_the_flags(wheel):
    done = marea("build", *wheel.options, env=wheel.env)
    assert done.stdout.split() == wheel.built["compile_flags"] + wheel.built["link_flags"]
    assert done.stderr == ""
    libs = marea("build", "--libs", *wheel.options, env=wheel.env)
    assert libs.stdout.split() == wheel.built["link_flags"]


def test_the_c_compiler_is_the_one_beside_fortrans(toolchain):
    assert toolchain("mpich").built["mpicc"] == shutil.which("mpicc.mpich")


@pytest.mark.parametrize(
    ("options", "env", "message"),
    [
        (["--mpicc", "no-such-mpicc"], {}, "cannot find no-such-mpicc; load your MPI module"),
        (["--mpif90", "gfortran"], {}, "there is no C compiler beside"),
        (["--mpicc", BIN / "mpicc", "--mpif90", "mpif90.openmpi"], {}, "belongs to MPICH but"),
        (["--mpicc", BIN / "mpicc"], {"CFLAGS": "--no-such-flag"}, "--no-such-flag"),
        (["--mpicc", BIN / "mpicc", "--prefix", f"{os.devnull}/x"], {}, "name another folder"),
    ],
)
def test_a_build_that_cannot_work_says_why_and_leaves_no_library(
    toolchain, tmp_path, options, env, message
):
    toolchain("openmpi")
    done = marea("build", *options, env={"XDG_CACHE_HOME": str(tmp_path)} | env, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_the_header_serves_cpp(wheel, tmp_path):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    (tmp_path / "sum.cpp").write_text("""
        #include <marea.h>
        int main() {
            long total = 0;
            MPI_Init(nullptr, nullptr);
            for (size_t i = 0; marea_step(i, 5, marea_sum(&total, 1, MPI_LONG)); i++)
                total += i;
            printf("%ld", total);
            MPI_Finalize();
        }
    """)
    flags = [*STRICT.split(), *wheel.built["compile_flags"]]
    run(BIN / "mpicxx", "sum.cpp", *flags, *wheel.built["link_flags"], cwd=tmp_path)
    assert run(tmp_path / "a.out").stdout == "10"


@pytest.fixture
def pieces(wheel):
    program = wheel.link("pieces.c", f"-I{SOURCES / 'c'}")
    return lambda *words: run(program, *words).stdout.split("\n")[:-1]


def test_the_checksum_is_zlibs(pieces):
    texts = [bytes(range(200 - length, 200)) for length in range(70)]
    assert list(map(int, pieces("crc", *texts))) == list(map(zlib.crc32, texts))


def test_the_keyed_function_gives_its_authors_example(pieces):
    assert pieces("sip", "") == ["a129ca6149be45e5"]


def test_any_bytes_are_quoted_as_valid_json(pieces):
    whole = 'a"\\\n\x1b ñ € 🌊'
    broken = [b"\xff", b"\xc3", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"]
    quoted = list(map(json.loads, pieces("quote", whole, *broken)))
    assert quoted == [whole, *("\ufffd" * len(each) for each in broken)]


def test_messages_are_read_whatever_their_text_holds(pieces):
    path = '/a","resize":9,\\\n\x01ñ'
    lines = [
        protocol.encode(protocol.Pause(2, -3, path, mark=True)),
        protocol.encode(protocol.Pause(2, 3)),
        protocol.encode(protocol.Swap(2, 3, 4, [1, 2])),
        protocol.encode(protocol.Fetch(2, "x" * 5000)),
        b'{"type":"Go\\',
    ]
    expected = [[2, -3, 1, path], [2, 3, 0, ""], None, None, None]
    assert list(map(json.loads, pieces("parse", *lines))) == expected
