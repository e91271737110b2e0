"""The entry point of `python -m evobatch`."""

import sys

from evobatch.cli import run_program

sys.exit(run_program())
