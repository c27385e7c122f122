"""A resize within one launch: spare ranks join the active ones, or the last of those go to sleep.

The active ranks are always the first of `COMM_WORLD`. The state moves as in a hand-over, into new
arrays, and nothing of the program's is touched until every rank has all of its part.
"""

from collections.abc import Sequence
from contextlib import ExitStack, closing

from mpi4py import MPI
from msgspec import Struct

from marea.runtime import active, chunk_loads, handover, randomness, swap_fields, waiting
from marea.runtime.fields import Fields
from marea.runtime.manifest import Manifest, Source
from marea.runtime.outdated import OldArrays
from marea.runtime.outputs import ledger
from marea.runtime.refusal import Refusal
from marea.runtime.shares import Shares
from marea.runtime.spares import Bells
from marea.runtime.world import World, duplicate


class Move(Struct, frozen=True):
    """All that a spare must know to take part."""

    old_ranks: int
    ranks: int
    weights: Sequence[int]
    catalogue: handover.Catalogue


class Swapper:
    """Its methods are collective over the active ranks, and at first all are."""

    def __init__(self, world: World, fields: Fields, token: str) -> None:
        self._world, self._fields, self._token = world, fields, token
        self._everyone = world.comm
        self._worlds = {world.size: World(world.comm)}
        world.each(active.check_opted_in)
        swap_fields.check(fields)
        self._bells = Bells(world)
        self._old_arrays = OldArrays()
        waiting.close_world()

    def swap(self, step: int, ranks: int, weights: Sequence[int]) -> int:
        """The step to go on with: a later one on a rank that has slept. Raises `Refusal`."""
        world, fields = self._world, self._fields
        with ExitStack() as offers:
            if ranks < world.size:
                ledger.remember(world.each(ledger.flush if world.rank >= ranks else dict))
            placements = fields.pack()
            swap_fields.check_links(fields)
            loads = world.first(chunk_loads.saved)
            manifest = Manifest(step, None, fields.describe(placements), loads=loads)
            arrays = [patch.cells for each in placements.values() for patch in each.held]

            def serve() -> handover.Holder:
                offer = handover.Offer(arrays, self._token)
                offers.callback(offer.close)
                return offer.holder

            move = Move(world.size, ranks, weights, handover.Catalogue(manifest, world.each(serve)))
            for spare in range(world.size, ranks) if world.rank == 0 else ():
                self._bells.ring(spare, move)
            self._carry_out(move)
        del placements
        arrays.clear()
        return self._go_on(move)

    def _go_on(self, move: Move) -> int:
        rank = self._world.rank
        while rank >= move.ranks:
            swap_fields.empty(self._fields)
            woken: Move = self._bells.sleep()
            try:
                self._carry_out(woken)
                move = woken
            except Refusal:
                continue
        active.derive_again()
        self._old_arrays.disable()
        return move.catalogue.manifest.step

    def _carry_out(self, move: Move) -> None:
        """Collective over the ranks of both sizes."""
        fields, rank, manifest = self._fields, self._world.rank, move.catalogue.manifest
        before = Shares.weights, Shares.active
        Shares.weights, Shares.active = move.weights, move.ranks
        chunk_loads.inherit(manifest.loads)
        randomness.resume_at(manifest.step)
        new = self._world_of(move.ranks) if rank < move.ranks else None
        remade: list[Fields] = []

        def take() -> None:
            if new:
                blanks: dict[str, object] = {}
                new.each(
                    lambda: blanks.update(swap_fields.blanks(fields, manifest, rank, new.size))
                )
                remade.append(fields.remade(new, blanks))
                with closing(handover.OldGeneration(move.catalogue, self._token)) as source:
                    remade[0].fill_distributed(source)
                    new.each(lambda: wake(source))

        def wake(source: Source) -> None:
            """A rank that has not slept has its plain values, and a sleeper can lose nothing."""
            if rank >= move.old_ranks:
                fields.fill_plain(source, fields.links())

        try:
            self._world_of(max(move.old_ranks, move.ranks)).each(take)
        except Refusal:
            Shares.weights, Shares.active = before
            raise
        self._old_arrays.retire(fields.layouts, fields.values)
        if new:
            fields.adopt(remade[0], manifest)
            self._world.comm, self._world.size = new.comm, new.size
        active.replace_comm(duplicate(new.comm) if new else MPI.COMM_NULL)

    def _world_of(self, ranks: int) -> World:
        """Each is made once, by its own ranks alone."""
        if ranks not in self._worlds:
            everyone = self._everyone.Get_group()
            group = everyone.Range_incl([(0, ranks - 1, 1)])
            self._worlds[ranks] = World(self._everyone.Create_group(group))
            group.Free()
            everyone.Free()
        return self._worlds[ranks]
