"""Adaptive walks and phenotype-genotype codon models, run in batches."""

from evobatch.api import draw, figure_names, fit, open_results, run, simulate, write_report
from evobatch.errors import EvobatchError, InputError
from evobatch.scan_api import get_table, map_substitutions, scan_traits
from evobatch.version import __version__

__all__ = [
    "EvobatchError",
    "InputError",
    "__version__",
    "draw",
    "figure_names",
    "fit",
    "get_table",
    "map_substitutions",
    "open_results",
    "run",
    "scan_traits",
    "simulate",
    "write_report",
]
