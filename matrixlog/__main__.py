"""Lets `python -m matrixlog` stand for the `matrixlog` command."""

from matrixlog.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
