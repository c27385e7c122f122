"""Every layout arrives whole, by every road."""

import pytest

from marea.protocol import runtime as protocol
from tests.native.toolchains import staged

pytestmark = pytest.mark.slow

ROADS = {
    "memory": ("handover", {}),
    "tcp": ("handover", {protocol.NETWORK: "127.0.0.1/32"}),
    "unix": ("handover", {}),
    "disk": ("restart", {}),
}


def finish(stage, last):
    (stage.folder / "release").touch()
    last.expect(protocol.Left)
    code, printed = last.finish()
    assert code == 0, printed
    return printed


@pytest.mark.parametrize(
    ("seed", "road", "sizes"),
    [
        (1, "memory", (2, 4, 3, 1)),
        (2, "tcp", (3, 2, 4)),
        (3, "unix", (1, 3)),
        (4, "disk", (4, 3, 1, 2)),
    ],
)
def test_random_fields_arrive_with_every_cell_and_ghost_cell(stage, wheel, seed, road, sizes):
    mechanism, variables = ROADS[road]
    # As between hosts, or in a container that forbids the call.
    barred = [wheel.compile("barred.c"), "-Wl,--wrap=process_vm_readv"]
    program = wheel.link("layouts.c", *barred * (road in ("tcp", "unix")))
    command = staged(program, seed, **variables)
    current = stage.start(sizes[0], *command)
    for ranks in sizes[1:]:
        old, current = current, stage.resize(current, mechanism, ranks, *command)
        assert old.number == 0 or "all arrived" in old.printed()
    assert finish(stage, current) == f"all arrived on {sizes[-1]}\n"


@pytest.mark.parametrize("mechanism", ["handover", "restart"])
def test_fortran_arrays_sections_records_and_files_arrive(stage, toolchain, mechanism):
    command = staged(toolchain("mpich").link("layouts.f90"))
    current = stage.start(2, *command)
    for ranks in (3, 1):
        current = stage.resize(current, mechanism, ranks, *command)
    steps = int(finish(stage, current))
    assert (stage.folder / "log.txt").read_text().split() == ["steps", *map(str, range(steps))]
