"""The text of `--help`."""

from collections.abc import Sequence
from pathlib import Path

from evobatch.config.catalogue import find_config_groups, list_public_options, read_config_description

USAGE = """\
evobatch runs adaptive walks and phenotype-genotype codon models in batches.

usage: {program} experiment=NAME [key=value ...] [-m] [--config-dir FOLDER]

  experiment=FILE         your own experiment file, or the config.yaml or results.nc of a run to repeat
  output=FOLDER           where results go; the same command with the same output resumes
  check=true              check every input, print the plan, and compute nothing
  -m, --multirun          run the grid of all key=a,b,c values, as one dataset
  -m 'KEY=interval(A,B)'  with samples=N, draw that setting at random N times, into one dataset
  --config-dir FOLDER     also look for experiment/NAME.yaml and the other groups there
  --cfg job [--resolve]   print the config and run nothing; --info defaults lists its files
  experiment=NAME --help  list that experiment's settings

       {program} report RESULTS [--format pdf]   make a run's report and figures again
       {program} report RESULTS --gene NAME      make the page of one gene of a scan

Put quotes around an argument that has brackets, as in 'models=[m0,m3]'.
"""
REPORT_USAGE = """\
usage: {program} report RESULTS [--format FORMAT] [--gene NAME]

Make the report and the figures of a finished run again. No analysis is repeated.

  RESULTS           the run's results.nc, or the directory that holds it
  --format FORMAT   also save the figures as pdf, png, eps or tiff; repeat it for several formats
  --gene NAME       make only the page and the figures of this gene, in gene_reports/"""


def format_report_help(program: str) -> str:
    """Return the help text of the `report` subcommand of the command `program`."""
    return REPORT_USAGE.format(program=program)


def format_help(program: str, overrides: Sequence[str], config_directories: Sequence[Path]) -> str:
    """Return the help text for the command `program`, including the options in `config_directories`.

    `overrides` has the command line's `key=value` arguments. If they select an experiment, the text lists its
    settings; otherwise it lists the config groups.
    """
    if overrides:
        # Deferred, so that plain `--help` loads neither Hydra nor pydantic.
        from evobatch.config.settings_help import format_settings_help

        return format_settings_help(overrides, config_directories)
    groups = find_config_groups(config_directories)
    lines = [USAGE.format(program=program)]
    for group in sorted(groups, key=lambda name: name != "experiment"):
        options = groups[group]
        lines += [
            f"{group}=",
            *(
                f"  {name:<24}{read_config_description(options[name])}"
                for name in list_public_options(options)
            ),
        ]
    return "\n".join(lines)
