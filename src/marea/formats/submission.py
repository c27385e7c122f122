"""From a user's flags, and a command or a script, to the `JobSpec` that is submitted."""

import re
import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path, PurePath

from marea.formats.batch_script import BatchScript, read_script
from marea.formats.launch import build_launch, is_text
from marea.formats.resources import build_request
from marea.formats.sequencing import parse_array, parse_begin, parse_dependencies
from marea.formats.settings import Setting, Settings
from marea.formats.values import MAX_COUNT, parse_count, quoted
from marea.model.application import Application
from marea.model.errors import InputError
from marea.model.job import JobSpec
from marea.model.sizes import MAX_RANKS
from marea.model.units import Seconds

MAX_NAME_CHARACTERS = 1024

_SIZE_OPTIONS = ("ntasks", "nodes", "ntasks-per-node", "gpus")

_INTERPRETER = re.compile(r"(?:python|pypy)[0-9.]*|julia|Rscript|perl|(?:ba|z)?sh")


def build_spec(
    flags: Mapping[str, str | bool | None],
    *,
    command: Sequence[str] = (),
    script: Path | None = None,
    folder: Path,
    environment: Mapping[str, str],
    user: str,
    now: Seconds,
    umask: int | None = None,
) -> tuple[JobSpec, list[str]]:
    """The job and the warnings for its user. With a script, `command` is its arguments.

    `flags` is keyed by long name, and None or False is a flag not given.
    """
    given = [
        Setting(option, "" if value is True else value, f"--{option}")
        for option, value in flags.items()
        if value is not None and value is not False
    ]
    spec, warnings = assemble_spec(given, command, script, folder, environment, user, now, umask)
    if spec.launch is None:
        raise InputError("there is nothing to run; name a script, or put a command after --")
    return spec, warnings


def assemble_spec(
    given: Sequence[Setting],
    command: Sequence[str],
    script: Path | None,
    folder: Path,
    environment: Mapping[str, str],
    user: str,
    now: Seconds,
    umask: int | None = None,
) -> tuple[JobSpec, list[str]]:
    """As `build_spec`, but a job with nothing to run is one that can only be simulated."""
    for word in (*command, str(folder), str(script), *(setting.text or "" for setting in given)):
        if not is_text(word) or "\0" in word:
            raise InputError(f"{quoted(word)} is not text in UTF-8; rename or retype it")
    settings = Settings()
    text, body, name = None, "", _name_of(command)
    if script is not None:
        batch = read_script(folder / script, str(script), settings.warnings)
        _add_directives(settings, batch, given, now)
        text, body, name = batch.text, batch.body, script.name
        if not text.startswith("#!"):
            text = f"#!{settings.get('shell', str) or '/bin/bash'}\n{text}"
    settings.add(given)
    if line := settings.get("wrap", str):
        if script or command:
            raise settings.error("wrap", "it takes the place of a script or a command; give one")
        text, body, name = f"#!/bin/sh\n{line}\n", line, "wrap"
    launch = build_launch(settings, command, text, folder, environment, umask)
    runs = bool(text or command)
    application = settings.get("application", partial(_read_application, folder))
    if application and not any(size in settings for size in _SIZE_OPTIONS):
        settings.add([Setting("ntasks", f"1-{MAX_RANKS}", "--application")])
    spec = JobSpec(
        request=build_request(settings),
        user=user,
        name=settings.get("job-name", _parse_name) or name,
        account=settings.get("account", _parse_name),
        nice=settings.get("nice", lambda text: parse_count(text, least=-MAX_COUNT)) or 0,
        hold="hold" in settings,
        begin=settings.get("begin", lambda text: parse_begin(text, now)),
        finish_by=settings.get("finish-by", lambda text: _parse_finish(text, now)),
        dependencies=settings.get("dependency", parse_dependencies) or (),
        any_dependency="?" in (settings.get("dependency", str) or ""),
        array=settings.get("array", parse_array),
        requeue="no-requeue" not in settings,
        comment=settings.get("comment", _parse_name) or None,
        program=_identify(name, launch.workdir, body, *command) if runs else None,
        launch=launch if runs else None,
        application=application,
    )
    return spec, settings.warnings


def _add_directives(
    settings: Settings, script: BatchScript, given: Sequence[Setting], now: Seconds
) -> None:
    """#MAREA overrides #SBATCH, which overrides #PBS, so that one script serves all three."""
    # Imported here, since a plain command needs neither and `submit` should start fast.
    from marea.formats import pbs, sbatch

    sbatch_lines, marea_lines = (
        [
            setting
            for prefix, words, line in script.directives
            if prefix == wanted
            for setting in sbatch.read_directive(words, line, settings.warnings)
        ]
        for wanted in ("SBATCH", "MAREA")
    )
    if not any(s.option == "ignore-pbs" for s in (*given, *sbatch_lines, *marea_lines)):
        pbs_lines = [directive for directive in script.directives if directive.prefix == "PBS"]
        settings.add(pbs.translate(pbs_lines, now, settings.warnings))
    settings.add(sbatch_lines)
    settings.add(marea_lines)


def _read_application(folder: Path, name: str) -> Application:
    from marea.formats.application_file import read_application  # few jobs have one

    return read_application(folder / name, name)


def _name_of(command: Sequence[str]) -> str:
    """`heat.py` for `python -u heat.py 500`: an interpreter's name tells no job from another."""
    names = [PurePath(word).name for word in command[:8]]
    if names and _INTERPRETER.fullmatch(names[0]) and "-c" not in names:
        return next((name for name in names[1:] if not name.startswith("-")), names[0])
    return names[0] if names else ""


def _identify(name: str, *what_runs: str) -> str:
    """Arguments count, since they set a problem's size; the resources asked for do not."""
    checksum = zlib.crc32("\0".join(what_runs).encode())
    return f"{name[:40]}-{checksum:08x}"


def _parse_finish(text: str, now: Seconds) -> Seconds:
    if (moment := parse_begin(text, now)) <= now:
        raise InputError(f"{quoted(text)} is not in the future; write now+2hours, or a later date")
    return moment


def _parse_name(text: str) -> str:
    if len(text) > MAX_NAME_CHARACTERS:
        raise InputError(f"it has over {MAX_NAME_CHARACTERS:,} characters; shorten it")
    return text.strip()
