"""Who is asking. It comes from the kernel, never from anything in a request."""

import grp
import os
import pwd
from collections.abc import Collection
from contextlib import suppress

from msgspec import Struct

from marea.model.errors import InputError


class Caller(Struct, frozen=True):
    uid: int
    """What every permission goes by."""
    name: str
    """For people, and for fair-share. The number, for a user who has no name."""
    administrator: bool = True
    superuser: bool = True
    """Has all the rights that the server has: root, or a private server's own user."""


def of_private_server(uid: int) -> Caller:
    if uid not in (0, os.getuid()):
        raise InputError("this server is another user's; set MAREA_HOME to your own folder")
    try:
        return Caller(uid, pwd.getpwuid(uid).pw_name)
    except KeyError:
        return Caller(uid, str(uid))


def of_shared_server(uid: int, administrators: Collection[str]) -> Caller:
    """Looked up each time, since accounts and groups change while a server runs."""
    try:
        account = pwd.getpwuid(uid)
    except KeyError:
        raise InputError(
            f"user {uid} has no account on this machine, and a shared server serves only those"
        ) from None
    named = uid == 0 or account.pw_name in administrators
    groups = (name[1:] for name in administrators if name.startswith("@"))
    administrator = named or any(_is_in(account, name) for name in groups)
    return Caller(uid, account.pw_name, administrator, superuser=uid == 0)


def _is_in(account: pwd.struct_passwd, group: str) -> bool:
    with suppress(KeyError):
        return grp.getgrnam(group).gr_gid in os.getgrouplist(account.pw_name, account.pw_gid)
    return False
