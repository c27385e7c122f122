"""`python -m marea` is the `marea` command."""

from marea.cli.main import main

if __name__ == "__main__":
    main(prog_name="marea")
