"""How an old generation ends, once the job is no longer its own."""

from typing import NoReturn

from marea.runtime.launch import Retired


def retire() -> NoReturn:
    raise Retired
