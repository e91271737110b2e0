"""Run the benchmarks, and write their figures into the tables of docs/performance.md.

python -m benchmarks [--page-only | NAME ...]   with names, only the commands that begin with them
"""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

from benchmarks.common import RESULTS, ROOT
from benchmarks.hyphy_runs import HYPHY_COMMAND
from benchmarks.performance_page import PAGE_PATH, update_rows

CODON_CASES = ("speed phytochrome", "speed bat_opsin", "iqtree", "whole", "scaling")
CODEML_CASES = ("sites", "branch", "clade", "mhc")
COMMANDS = (
    "walks slim sizes inference",
    "walk_models speed",
    "paths_populations speed",
    "walk_fitting speed",
    "landscapes speed sizes",
    *(f"codon {case}" for case in CODON_CASES),
    *(f"codeml_examples {case}" for case in CODEML_CASES),
    "pairwise",
    *(f"fmutsel {part}" for part in ("observed", "fmutsel0_ml", "fmutsel_ml")),
    "hyphy_models speed",
    "trait_test hyphy",
    "genome_scan",
    "simulation",
    "experiments",
    "batch",
    "plans",
)


def run_benchmarks(names):
    """Run the benchmarks whose commands start with any of `names`, or all if `names` is empty."""
    missing = [name for name in ("slim", "codeml", "iqtree2", HYPHY_COMMAND[0]) if not shutil.which(name)]
    missing += ["pyvolve"] * (not find_spec("pyvolve"))
    missing += [name for name in ("EVOBATCH_DATA", "GRAPHFLA_PYTHON") if not os.getenv(name)]
    if missing:
        sys.exit(f"The benchmarks need {', '.join(missing)}.")

    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for command in (command for command in COMMANDS if command.startswith(names or "")):
        subprocess.run([sys.executable, "-m", *f"benchmarks.{command}".split()], cwd=ROOT, check=True)


if __name__ == "__main__":
    if "--page-only" not in sys.argv:
        run_benchmarks(tuple(sys.argv[1:]))
    PAGE_PATH.write_text(update_rows(PAGE_PATH.read_text(encoding="utf-8"), RESULTS), encoding="utf-8")
