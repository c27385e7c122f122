"""From the options that say how a job is started to a `Launch`."""

import re
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path

from marea.formats.checkpoints import build_checkpoints
from marea.formats.settings import Settings
from marea.formats.values import quoted
from marea.model.errors import InputError
from marea.model.job import Launch, WarningSignal

DEFAULT_OUTPUTS = ("marea-%j.out", "marea-%A_%a.out")
"""Of a job, and of one in an array."""

_ALWAYS_EXPORTED = ("HOME", "USER", "LOGNAME", "SHELL", "PATH", "LANG", "TZ", "MAREA_HOME")
"""What a login would give a job that exports nothing, and the way back to its server."""


def build_launch(
    settings: Settings,
    command: Sequence[str],
    script: str | None,
    folder: Path,
    environment: Mapping[str, str],
    umask: int | None,
) -> Launch:
    for option in ("output", "error", "input", "chdir"):
        if re.search(r"^~|\$[\w{(]", settings.get(option, str) or ""):
            settings.warn(option, "no shell reads this path, so ~ and $ stay as they are")
    workdir = folder / (settings.get("chdir", str) or "")
    named = settings.get("output", _parse_stream)
    output = named or DEFAULT_OUTPUTS["array" in settings]
    error = settings.get("error", _parse_stream)
    exported = settings.get("export", lambda text: _export(text, environment))
    return Launch(
        workdir=str(workdir),
        command=tuple(command),
        script=script,
        environment=_storable(environment if exported is None else exported, settings.warnings),
        submit_dir=str(folder) if workdir != folder else None,
        input=settings.get("input", _parse_stream),
        output=output,
        error=error if error != output else None,
        append=bool(settings.get("open-mode", _parse_append)),
        umask=settings.get("umask", _parse_umask) if "umask" in settings else umask,
        warning_signal=settings.get("signal", _parse_signal),
        checkpoints=build_checkpoints(settings, workdir),
        default_output=not named,
    )


def is_text(word: str) -> bool:
    """False where the system handed Python bytes that are not UTF-8, which no message carries."""
    return word.isascii() or not re.search("[\ud800-\udfff]", word)


def _storable(environment: Mapping[str, str], warnings: list[str]) -> dict[str, str]:
    kept = {name: value for name, value in environment.items() if is_text(name + value)}
    for name in environment.keys() - kept.keys():
        warnings.append(f"the variable {quoted(name)} is not UTF-8, so the job does not get it")
    return kept


def _export(text: str, environment: Mapping[str, str]) -> dict[str, str]:
    items = [item.strip() for item in re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", text)]
    everything = any(item.upper() == "ALL" for item in items)
    chosen = {k: v for k, v in environment.items() if everything or k in _ALWAYS_EXPORTED}
    for item in items:
        name, equals, value = item.partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise InputError(
                f"{quoted(name)} is not a variable's name; write NAME=VALUE, "
                "and quote a value that has commas"
            )
        if equals:
            chosen[name] = re.sub(r"""^(["'])(.*)\1$""", r"\2", value)
        elif name in environment:
            chosen[name] = environment[name]
    return chosen


def _parse_stream(pattern: str) -> str:
    return "/dev/null" if pattern.lower() == "none" else pattern


def _parse_append(text: str) -> bool:
    word = text.strip().lower()
    if not ("append".startswith(word) or "truncate".startswith(word)):
        raise InputError(f"{quoted(text)} is no mode; write append or truncate")
    return word[0] == "a"


def _parse_umask(text: str) -> int:
    if not re.fullmatch("0?[0-7]{1,3}", text):
        raise InputError(f"cannot read the mask {quoted(text)}; write it in octal, as in 022")
    return int(text, 8)


def _parse_signal(text: str) -> WarningSignal:
    match = re.fullmatch(r"(?:([BR]{1,2}):)?(?:SIG)?(\w+)(?:@([0-9]{1,9}))?", text.strip().upper())
    for known in signal.Signals:
        if match and match[2] in (known.name[3:], str(known.value)):
            return WarningSignal(known.name[3:], int(match[3] or 60), "B" in (match[1] or ""))
    raise InputError(f"cannot read the signal {quoted(text)}; write it as in USR1@60 or B:TERM@300")
