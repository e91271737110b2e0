"""Run evobatch from a checkout: `python launch.py experiment=fgm25d`."""

import sys

from evobatch.cli import run_program

if __name__ == "__main__":
    sys.exit(run_program())
