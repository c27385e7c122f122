"""A CRC-32 on what is stored, since one changed byte could else be another script or exit code."""

import re
import zlib

_HEAD = re.compile(rb'\{"checksum":"([0-9a-f]{8})",')


def with_checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4) + body


def checked(stored: object) -> bytes | None:
    """What `with_checksum` was given; None if that has changed."""
    if isinstance(stored, bytes) and zlib.crc32(body := stored[4:]).to_bytes(4) == stored[:4]:
        return body
    return None


def json_with_checksum(text: bytes) -> bytes:
    """A JSON object, with a first member that has the checksum of all the bytes after it."""
    return b'{"checksum":"%08x",%b' % (zlib.crc32(text[1:]), text[1:])


def json_is_sound(text: bytes) -> bool | None:
    """None if it bears no checksum."""
    head = _HEAD.match(text)
    return int(head[1], 16) == zlib.crc32(text[head.end() :]) if head else None
