"""Lets `python -m pdes` stand for `pdes`."""

from pdes.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
