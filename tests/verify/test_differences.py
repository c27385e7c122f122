import io
import pickle
import re
from dataclasses import dataclass

import h5py
import numpy as np
import pytest

from marea.model.errors import InputError
from marea.verify import scratch, snapshot
from marea.verify.texts import differ_in_file, differ_in_text
from marea.verify.values import Tolerance, differ

EXACT, LOOSE = Tolerance(), Tolerance(rtol=1e-6)


@dataclass
class Star:
    mass: float
    neighbours: list


def as_verify_sees(value):
    return snapshot._Unpickler(io.BytesIO(pickle.dumps(value))).load()


@pytest.mark.parametrize(
    ("one", "other", "where"),
    [
        (1, 2, "x"),
        (1.0, np.nan, "x"),
        (np.inf, 1e300, "x"),
        (10**30, 10**30 + 1, "x"),
        (None, 0, "x"),
        (np.array([10**9]), np.array([10**9 + 1]), "x"),
        (np.array([np.inf, 1, 1]), np.array([np.inf, 1, 2]), "x[2]"),
        (np.zeros(2), np.zeros(3), "the shape of x"),
        (np.zeros(2, "f8,i4"), np.array([(0, 0), (0, 1)], "f8,i4"), "x['f1'][1]"),
        ({"a": [1, "b"]}, {"a": [1, "c"]}, "x['a'][1]"),
        ({}, {"a": 1}, "x['a']"),
        ([1], [1, 1], "the length of x"),
        (Star(1.0, []), Star(2.0, []), "x.mass"),
        (
            np.random.default_rng(1),
            np.random.default_rng(2),
            "x.<contents>[0][0].<contents>[1][0]['state']['state']",
        ),
        (bytearray(b"a"), bytearray(b"b"), "x"),
    ],
)
def test_a_difference_is_located_and_a_copy_has_none(one, other, where):
    assert differ("x", as_verify_sees(one), as_verify_sees(other), LOOSE).where == where
    assert differ("x", as_verify_sees(other), as_verify_sees(other), EXACT) is None


def test_a_long_chain_is_compared_without_recursion():
    one, other = [1], [2]
    for _ in range(2000):
        one, other = [one], [other]
    assert differ("x", one, other, EXACT).found == "2"


def test_no_raw_bytes_are_shown(tmp_path):
    one, other = bytes(range(128, 256)), bytes(range(129, 256)) + b"\x01"
    (tmp_path / "one").write_bytes(one)
    (tmp_path / "other").write_bytes(other)
    for found in (
        differ("x", {"a": [one]}, {"a": (other,)}, EXACT),
        differ("x", np.array([one]), np.array([other]), EXACT),
        differ_in_text("out", one, other, EXACT, []),
        differ_in_file("f", tmp_path / "one", tmp_path / "other", EXACT, []),
    ):
        assert found.expected != found.found
        assert re.fullmatch(r"[\w ,()\[\]]+", found.expected + found.found, re.ASCII)


def test_a_tolerance_is_relative_to_the_largest_cell():
    one, other = np.array([1.0, 0.0]), np.array([1.0, 1e-9])
    assert differ("x", one, other, EXACT).relative == 1e-9
    assert differ("x", one, other, LOOSE) is None


def test_objects_that_refer_to_each_other_are_compared():
    star = Star(1.0, [])
    star.neighbours.append(star)
    assert differ("x", as_verify_sees(star), as_verify_sees(star), EXACT) is None


@pytest.mark.parametrize(
    ("one", "other", "tolerance", "line"),
    [
        ("e = 1.0000000001\n", "e = 1.0000000002\n", EXACT, 1),
        ("e = 1.0000000001\n", "e = 1.0000000009\n", LOOSE, None),
        ("e = 1.24D+03\n", "e = 1.25D+03\n", LOOSE, None),
        ("e = 1.24\n", "e = 1.26\n", LOOSE, 1),
        ("step 10000000\n", "step 10000001\n", LOOSE, 1),
        ("a\nb\n", "b\na\n", EXACT, None),
        ("a\nb\n", "a\n", EXACT, 2),
        ("a\n", "a\n\n", EXACT, 3),
        ("took 3 s\na\n", "took 4 s\na\n", EXACT, None),
    ],
)
def test_text_is_compared_by_lines_and_numbers(one, other, tolerance, line):
    found = differ_in_text("out", one.encode(), other.encode(), tolerance, [re.compile("^took")])
    assert (found and found.where) == (line and f"line {line} of out")


def save_hdf5(path, array):
    with h5py.File(path, "w") as file:
        file["a"] = array


@pytest.mark.parametrize(
    ("name", "save"), [("a.npy", np.save), ("a.npz", np.savez), ("a.h5", save_hdf5)]
)
def test_files_of_arrays_are_compared_by_their_numbers(tmp_path, name, save):
    one, other = tmp_path / f"1{name}", tmp_path / f"2{name}"
    save(one, np.ones(3))
    save(other, np.array([1, 1, 1 + 1e-9]))
    assert differ_in_file(name, one, other, EXACT, []).where.endswith("[2]")
    assert differ_in_file(name, one, other, LOOSE, []) is None
    other.write_bytes(other.read_bytes()[:-9])
    assert differ_in_file(name, one, other, LOOSE, [])


def test_the_copy_follows_links_but_not_in_circles_and_has_a_limit(tmp_path, monkeypatch):
    work, copy = tmp_path / "work", tmp_path / "scratch" / "copy"
    copy.parent.mkdir()
    (work / "out").mkdir(parents=True)
    (tmp_path / "far").write_text("input")
    (work / "link").symlink_to("../far")
    (work / "loop").symlink_to(work)
    scratch.copy_inputs(work, copy)
    assert {path.name for path in copy.iterdir()} == {"out", "link"}
    assert not (copy / "link").is_symlink()
    words = scratch.anchored(["link", "../far", "-n"], work, copy)
    assert words == ["link", str(tmp_path / "far"), "-n"]
    monkeypatch.setattr(scratch, "MAX_FILES", 1)
    with pytest.raises(InputError, match="run it from a smaller one"):
        scratch.copy_inputs(work, tmp_path / "scratch" / "again")
