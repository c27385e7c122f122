"""Every Python example that has a state passes `marea verify`, under both MPIs."""

import re
from pathlib import Path

import pytest

from tests.examples.mpis import MPIS
from tests.verify.running import verify

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
MALLEABLE = sorted(
    path.name
    for path in EXAMPLES.glob("*.py")
    if re.search(r"marea\.(State|track)\(", path.read_text())
)
SMALL = {
    "cg.py": ["--size", 150],
    "chunks.py": ["--strips", 7, "--cells", 20],
    "nbody.py": ["--stars", 40],
}
OPTIONS = {"heat_swap.py": ["--swap"]}


@pytest.mark.parametrize("mpi", MPIS)
@pytest.mark.parametrize("name", MALLEABLE)
def test_an_example_gives_the_same_bits_with_and_without_resizes(tmp_path, name, mpi):
    (work := tmp_path / "work").mkdir()
    program = ["python", EXAMPLES / name, *SMALL.get(name, ["--size", 14]), "--steps", 20]
    options = ["--json", "-n", "1-3", "--sizes", "1,3", *OPTIONS.get(name, [])]
    verdict = verify(work, *options, "--", *program, mpi=mpi, scratch=tmp_path)
    assert [each["to_ranks"] for each in verdict["resizes"]] == [3, 1, 3]
    assert verdict["fields"]
