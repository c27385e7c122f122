"""`marea demo` and `marea examples`."""

import os
import shutil
import sys
from pathlib import Path

import click

import marea
from marea.cli.output import harmless, json_option
from marea.cli.run import run
from marea.model.errors import InputError


def _examples() -> Path:
    """A wheel carries them inside the package; a checkout keeps them beside `src`."""
    package = Path(marea.__file__).parent
    packed = package / "examples"
    return packed if packed.is_dir() else package.parents[1] / "examples"


@click.command()
@json_option
@click.pass_context
def demo(ctx: click.Context, as_json: bool) -> None:
    """See real MPI jobs under a plain queue and an elastic one.

    Takes two cores for a minute or two, on a private server that ends with it.
    """
    # Whatever environment is active, the jobs need the Python that has marea.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    ctx.invoke(
        run, workload_file=_examples() / "demo.toml", policies=("easy", "elastic"), as_json=as_json
    )


@click.command()
@click.argument("folder", default="examples", type=click.Path(path_type=Path))
def examples(folder: Path) -> None:
    """Copy the example programs and files into a new folder.

    By default that is examples, here, which is where the manual looks for them.
    """
    try:
        shutil.copytree(
            _examples(),
            folder,
            ignore=shutil.ignore_patterns("__pycache__"),
            copy_function=shutil.copy,
        )
    except FileExistsError:
        raise InputError(f"{folder} exists already; name a new folder") from None
    except OSError as error:
        raise InputError(
            f"cannot copy the examples to {folder}: {error.strerror or error}"
        ) from None
    click.echo(harmless(f"The examples are in {folder}; heat.py is the one to read first."))
