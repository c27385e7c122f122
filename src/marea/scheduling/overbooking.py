"""Counts what running jobs hold beyond a node's capacity against the other nodes.

A node can only be overbooked after a reload, which may have given it fewer cores, renamed the type
of its GPUs, or replaced it by other nodes. The cores and GPUs that its jobs hold are still in use,
under whatever name, so they must not be given out elsewhere.
"""

import numpy as np

from marea.scheduling.node_table import CORES, FIRST_GPU, Ints


def transfers(vacant: Ints, free: Ints, one_machine: bool) -> Ints:
    """What to add to each node's free resources, so that none is below 0 while another has some.

    `vacant` is what no process holds, and `free` is what no job owns. GPUs of another type on the
    same node are taken first. Other nodes give only if all are shares of `one_machine`.
    """
    change = np.zeros_like(vacant)
    for rows in (slice(CORES, CORES + 1), slice(FIRST_GPU, None)):
        moved = change[rows]
        for row, node in np.argwhere(vacant[rows] < 0).tolist():
            owed = -int(vacant[rows][row, node] + moved[row, node])
            unlent = np.minimum(vacant[rows], free[rows])
            for supply in (unlent, free[rows], vacant[rows]):
                givers = np.argwhere((supply + moved > 0) & (vacant[rows] >= 0)).tolist()
                for kind, giver in sorted(givers, key=lambda at: at[1] != node):
                    if owed > 0 and (giver == node or one_machine):
                        amount = min(owed, int(supply[kind, giver] + moved[kind, giver]))
                        moved[kind, giver] -= amount
                        moved[row, node] += amount
                        owed -= amount
    return change
