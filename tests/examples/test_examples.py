import difflib
from pathlib import Path

import numpy as np
import pytest

from tests.runtime.stage import run_plain

EXAMPLES = Path(__file__).parents[2] / "examples"


def printed(name, *arguments, ranks=None):
    result = run_plain(EXAMPLES / name, *arguments, ranks=ranks)
    assert (result.returncode, result.stderr) == (0, "")
    assert "digest" in result.stdout
    return result.stdout


def test_the_malleable_heat_solver_differs_from_the_plain_one_by_three_lines():
    plain, malleable = ((EXAMPLES / name).read_text() for name in ["heat_plain.py", "heat.py"])
    changes = list(difflib.ndiff(plain.splitlines(), malleable.splitlines()))
    assert [line for line in changes if line[0] in "+-" and line[1:].strip()] == [
        "+ import marea",
        "+ state = marea.State(u=marea.Block(u, halo=1))",
        "- for _ in range(args.steps):",
        "+ for _ in state.steps(args.steps):",
    ]


@pytest.mark.slow
def test_both_heat_solvers_give_the_same_bits():
    arguments = ["--size", 31, "--steps", 50]
    assert printed("heat.py", *arguments, ranks=3) == printed("heat_plain.py", *arguments)


@pytest.mark.slow
def test_the_plate_settles_where_symmetry_says(tmp_path):
    printed("heat.py", "--size", 9, "--steps", 1000, "--output", tmp_path / "plate.npy")
    assert np.load(tmp_path / "plate.npy")[4, 4] == pytest.approx((100 + 3 * 20) / 4)


@pytest.mark.slow
@pytest.mark.parametrize("size", [2, 41])
def test_conjugate_gradients_solve_the_system_alike_on_any_ranks(tmp_path, size):
    alone = printed("cg.py", "--size", size, "--output", tmp_path / "x.npy")
    assert printed("cg.py", "--size", size, ranks=3) == alone
    x = np.pad(np.load(tmp_path / "x.npy"), 1)
    i, j = np.ogrid[:size, :size]
    product = 4 * x[1:-1, 1:-1] - x[:-2, 1:-1] - x[2:, 1:-1] - x[1:-1, :-2] - x[1:-1, 2:]
    assert product == pytest.approx((1 + i * j % 7) / (size + 1) ** 2)
