"""Who is asking. It comes from the kernel, never from anything in a request."""

import pwd

from msgspec import Struct


class Caller(Struct, frozen=True):
    uid: int
    """What every permission goes by."""
    name: str
    """For people, and for fair-share. The number, for a user who has no name."""


def identify(uid: int) -> Caller:
    """Looked up each time, since accounts come and go while a server runs."""
    try:
        return Caller(uid, pwd.getpwuid(uid).pw_name)
    except KeyError:
        return Caller(uid, str(uid))
