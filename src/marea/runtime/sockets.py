"""Addresses, as the protocol writes them."""

import socket
import struct


def endpoint(address: str) -> str:
    scheme, _, name = address.partition(":")
    if scheme != "unix":
        raise OSError(f"cannot reach {address}; is this marea older than the server's?")
    return "\0" + name[1:] if name.startswith("@") else name


def connect(address: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(None)  # The program may have set a default.
        connection.connect(endpoint(address))
    except OSError:
        connection.close()
        raise
    return connection


def peer_pid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int(struct.unpack("3i", credentials)[0])
