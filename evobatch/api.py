"""The Python interface.

Heavy libraries are imported on first use, because `--help` and every worker load this module.
"""

# Without this, `inspect.signature` would evaluate names that only a type checker imports.
from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from evobatch.config.dotted_keys import flatten_config
from evobatch.errors import InputError, format_suggestion
from evobatch.results.results_io import migrate_dataset, open_migrated_results

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

    from evobatch.report.items import ReportFigure

FilePath = str | os.PathLike[str]


def run(
    experiment: FilePath,
    overrides: Mapping[str, Any] | None = None,
    *,
    sweep: Mapping[str, Iterable[Any]] | None = None,
    output: FilePath | None = None,
) -> xr.Dataset:
    """Run or resume an experiment, and open its results.

    Parameters
    ----------
    experiment
        The name of a built-in experiment, or the path of an experiment file, a config.yaml or a results.nc.
    overrides
        Values by command-line key, such as ``{"population.size": 1000}``. Nested dicts are also accepted.
    sweep
        The values of each key of a grid. Each swept key becomes a dimension of the results. Text such as
        ``"interval(0.1,1)"`` instead draws the key at random, with ``samples`` among the overrides.
    output
        The output directory; by default a new one under outputs/. An unfinished run in it is resumed.

    Returns
    -------
    xarray.Dataset
        The lazily loaded results; close it after use. With ``check`` set to true, nothing is computed,
        and the dataset has only the attribute ``plan``.

    Raises
    ------
    InputError
        If a setting or an input file is invalid.

    Warns
    -----
    UserWarning
        If some tasks failed, if the report cannot be written, or if ``check`` finds a gene to skip.
    """
    import xarray as xr

    from evobatch.config.grid import load_experiment
    from evobatch.config.intervals import is_interval
    from evobatch.launcher import check_experiment, launch_experiment

    for name, argument in (("overrides", overrides), ("sweep", sweep)):
        if not isinstance(argument, Mapping | None):
            example = "[2, 5]" if name == "sweep" else "5"
            raise InputError(
                f"{name}={argument!r} must be a dict by key, such as {{'dimensions': {example}}}."
            )
    settings = dict(flatten_config({"experiment": experiment, **(overrides or {})})) | (
        {"output": output} if output else {}
    )
    parsed_overrides = {key: [_to_config_value(value)] for key, value in settings.items()}
    for key, swept_values in flatten_config(sweep or {}):
        if is_interval(swept_values):
            swept_values = [swept_values]
        if isinstance(swept_values, str) or not isinstance(swept_values, Iterable):
            raise InputError(
                f"The sweep over `{key}` is {swept_values!r}. Give a list of values, or 'interval(LOW,HIGH)'."
            )
        parsed_overrides[key] = [_to_config_value(value) for value in swept_values]
    loaded_experiment = load_experiment([], parsed_overrides=parsed_overrides)
    if loaded_experiment.run_settings.executor.name == "job":
        raise InputError("executor=job is for the command line, since a job's results stay on the cluster.")
    if loaded_experiment.run_settings.check:
        plan, problems = check_experiment(loaded_experiment)
        for problem in problems:
            warnings.warn(f"The run will skip an analysis: {problem}", stacklevel=2)
        return xr.Dataset(attrs={"plan": "\n".join(plan)})
    outcome = launch_experiment(loaded_experiment)
    for remark in outcome.remarks:
        warnings.warn(f"{outcome.output_directory}: {remark}", stacklevel=2)
    if outcome.report_error:
        warnings.warn(outcome.report_error, stacklevel=2)
    if outcome.failures:
        warnings.warn(
            f"The run in {outcome.output_directory} is incomplete: {outcome.failures[0]}", stacklevel=2
        )
    return open_results(outcome.output_directory)


def open_results(results: FilePath) -> xr.Dataset:
    """Open the results of this or any earlier release in the current format.

    Parameters
    ----------
    results
        The path of a results.nc, or of the directory that contains it. The file is not modified.

    Returns
    -------
    xarray.Dataset
        The lazily loaded results; close it after use.

    Raises
    ------
    InputError
        If the file is unreadable, is not a result of evobatch, or has a newer format.
    """
    return open_migrated_results(Path(results).expanduser())


def fit(
    alignment: FilePath,
    *,
    tree: FilePath | None = None,
    phenotypes: FilePath | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Fit codon models to an alignment, as `experiment=pgbsm` does, without keeping any output files.

    Parameters
    ----------
    alignment
        The path of a codon alignment.
    tree
        The path of the tree file, unless the alignment file contains the tree.
    phenotypes
        The path of the table of traits by taxon, if there is one.
    overrides
        Further settings by command-line key, as in `run`.

    Returns
    -------
    xarray.Dataset
        The results, loaded into memory.
    """

    input_paths = {"alignment": alignment, "tree": tree, "phenotypes": phenotypes}
    with (
        TemporaryDirectory() as output_directory,
        run(
            "pgbsm", {**input_paths, **(overrides or {}), "report": False}, output=output_directory
        ) as results,
    ):
        return results.load()


def simulate(tree: FilePath, *, output: FilePath, overrides: Mapping[str, Any] | None = None) -> xr.Dataset:
    """Write simulated alignments, as `experiment=simulate` does.

    Parameters
    ----------
    tree
        The path of the tree file to simulate along.
    output
        The directory to write the alignments to.
    overrides
        Further settings by command-line key, as in `run`.

    Returns
    -------
    xarray.Dataset
        The lazily loaded results, which include the true class of each site.
    """
    return run("simulate", {"tree": tree, "report": False, **(overrides or {})}, output=output)


def figure_names(results: xr.Dataset) -> list[str]:
    """List the figures that `draw` can make.

    Parameters
    ----------
    results
        A dataset from `run` or `open_results`, or one grid point selected from it.

    Returns
    -------
    list of str
        The figure names, in the order of the report.
    """
    return list(_build_figures_by_name(results))


def draw(results: xr.Dataset, name: str) -> Figure:
    """Draw one figure of the report.

    Parameters
    ----------
    results
        A dataset from `run` or `open_results`. Select a grid point first to draw that point's figures.
    name
        One of the names that `figure_names` returns.

    Returns
    -------
    matplotlib.figure.Figure
        A new figure, which is not saved.

    Raises
    ------
    InputError
        If `results` has no figure called `name`.
    """
    from evobatch.report.items import apply_plot_style

    figures = _build_figures_by_name(results)
    if name not in figures:
        raise InputError(
            f"There is no figure {name!r}. These results have the figures {', '.join(figures)}."
            f"{format_suggestion(name, figures)}"
        )
    with apply_plot_style():
        return figures[name].draw_figure()


def write_report(results: FilePath, *, formats: Sequence[str] = (), gene: str | None = None) -> Path:
    """Write report.html and figures/ again, next to a results.nc.

    Parameters
    ----------
    results
        The path of a results.nc, or of the directory that contains it.
    formats
        File formats in which to save the figures in addition to SVG: "pdf", "png", "eps" or "tiff".
    gene
        The name of one gene of a scan. Only its page and figures are then written, in gene_reports/.

    Returns
    -------
    pathlib.Path
        The path of the HTML page.
    """
    from evobatch.numerics.process_pool import enable_parallelism
    from evobatch.report import page

    if unknown_formats := set(formats) - {"pdf", "png", "svg", "eps", "tiff"}:
        raise InputError(
            f"Figures cannot be saved as {unknown_formats.pop()}. Choose from pdf, png, eps and tiff."
        )
    with enable_parallelism():
        return page.write_report(Path(results).expanduser(), formats, gene)


def _build_figures_by_name(results: xr.Dataset) -> dict[str, ReportFigure]:
    """Return the report's figures by name for `results`, a run's dataset, without drawing them."""
    from evobatch.report.catalogue import build_report_items
    from evobatch.report.items import ReportFigure

    return {
        item.name: item
        for item in build_report_items(migrate_dataset(results))
        if isinstance(item, ReportFigure)
    }


def _to_config_value(value: Any) -> Any:
    """Return `value` with paths, tuples, ranges and NumPy values converted to the types of a config file."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple | range):
        return [_to_config_value(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
