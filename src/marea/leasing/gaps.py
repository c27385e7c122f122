"""How short a lease may be, as its request waits.

A site may grant the least that it is asked for even where it has room for more, and a request that
starts has lost its place in the queue. So a gap is taken only where the whole length cannot be had
at once, and only if it lasts for about as long as it was waited for.
"""

from marea.model.leases import Lease
from marea.model.units import Seconds

FIRST_CHANCE: Seconds = 4
"""In so long a site starts a request that it has room for."""


def least_time(lease: Lease, now: Seconds, first_in_line: bool = False) -> Seconds:
    """It changes only by doubling, since each change is a call to the site."""
    ask, waited = lease.ask, now - lease.asked
    whole, least = max(ask.whole_time, ask.min_time), ask.min_time
    # Gaps lie before the reservations of those who are ahead.
    if waited < FIRST_CHANCE or first_in_line:
        return whole
    # Growth queues behind everybody, and so has no place to lose.
    while 2 * least <= waited and not ask.loan:
        least *= 2
    return min(least, whole)
