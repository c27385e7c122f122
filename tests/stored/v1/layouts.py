"""Has a field of each layout, saves before step 3, and fails unless each is right at its end."""

from collections import Counter

import numpy as np
from mpi4py import MPI
from scipy import sparse

import marea

comm, rows = MPI.COMM_WORLD, marea.split(6)
own, fresh = np.array(rows, dtype=float), not marea.resumed()
dealt = np.arange(6.0)[comm.rank :: comm.size, None]
matrix = sparse.csr_array(np.diag(np.arange(1.0, 7))[rows.start : rows.stop])
state = marea.State(
    block=marea.Block(np.pad(own, 1) * fresh, halo=1),
    tile=marea.Tile(np.asfortranarray(np.outer(own, [1, 2])) * fresh, [rows, 0]),
    cyclic=marea.BlockCyclic(dealt * fresh, shape=(6, 1), block=1, grid=(comm.size, 1)),
    matrix=marea.SparseRows(matrix if fresh else sparse.csr_array(matrix.shape)),
    records=marea.Records({"x": own * fresh, "id": np.array(rows, dtype=np.int32) * fresh}),
    chunks=marea.Chunks({key: [key] for key in rows if fresh}),
    hits=marea.Sum(0),
    words=marea.Sum(Counter()),
    root=marea.Root([]),
    custom=marea.Custom(
        {*rows} if fresh else set(),
        split=lambda part, ranks: {0: part},
        merge=lambda parts: set().union(*parts),
    ),
    plain=0,
)
log = marea.open("log.txt", "w") if comm.rank == 0 else None
for step in state.steps(5):
    state.plain += 1
    state.hits += len(rows)
    state.words["rows"] += len(rows)
    for _, chunk in marea.timed(state.chunks):
        chunk.append(step)
    if log:
        state.root.append(step)
        print(step, file=log)
        if step >= 3:
            with marea.open("late.txt", "a") as late:
                print(step, file=late)
    if step == 2:
        marea.checkpoint()

assert (state.block[1:-1] == own).all()
assert (state.tile == np.outer(own, [1, 2])).all()
assert (state.cyclic == dealt).all()
assert (state.matrix != matrix).nnz == 0
assert state.records["x"].tolist() == state.records["id"].tolist() == [*rows]
chunks = dict(comm.allreduce([*state.chunks.items()]))
assert chunks == {key: [key, *range(5)] for key in range(6)}
assert (comm.allreduce(state.hits), comm.allreduce(state.words)) == (30, {"rows": 30})
assert sorted(comm.allreduce([*state.custom])) == [*range(6)]
assert (state.plain, state.root) == (5, [*range(5)] if log else [])
