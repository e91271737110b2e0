"""Turn checkpoints into `results.nc`, the tables beside it, and a few lines for the terminal."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from evobatch.batch.provenance import get_software_versions
from evobatch.batch.storage import netcdf
from evobatch.batch.storage.block_concatenation import concatenate_blocks, read_block_files, write_block_files
from evobatch.batch.storage.checkpoints import GridPointResults
from evobatch.batch.storage.coverage import COVERAGE_ATTRIBUTE, compute_coverage, require_no_loss
from evobatch.batch.storage.drawn_settings import write_drawn_settings
from evobatch.batch.storage.layout import DatasetLayout
from evobatch.batch.storage.legacy_files import find_legacy_files
from evobatch.batch.storage.manifest import Manifest
from evobatch.batch.storage.outcome import PointMessage, RunOutcome
from evobatch.batch.storage.output_directory import format_config_yaml, write_config
from evobatch.batch.storage.summaries import summarise_points
from evobatch.config.experiment import Experiment
from evobatch.errors import format_truncated_list
from evobatch.formats.atomic_writes import write_atomically, write_text
from evobatch.results.results_io import FORMAT_VERSION, RESULTS_FILENAME, read_attributes
from evobatch.study_interface import Block, Study


def collect_results(
    output_directory: Path,
    experiment: Experiment,
    studies: Sequence[Study],
    results: Sequence[GridPointResults],
) -> RunOutcome:
    """Write `results.nc` and the files derived from it to `output_directory`, and return the outcome.

    `studies` and `results` have one entry for each grid point of `experiment`. Raises `EvobatchError`
    instead of replacing a `results.nc` that has results which this run lacks.
    """
    points = list(zip(studies, results, strict=True))
    grid = dict(zip(experiment.list_dimension_names(), experiment.grid_axes.values(), strict=True))
    point_labels = experiment.list_point_labels()
    failure_messages = _interleave_messages(
        point_labels, [point_results.failure_lines for point_results in results]
    )
    failures = [message.format_line() for message in failure_messages]
    require_no_loss(output_directory, results, failures)
    with (
        results[0].store.create_scratch_directory() as staging_directory,
        write_atomically(output_directory / RESULTS_FILENAME) as temporary_path,
    ):
        layout = _write_blocks(temporary_path, points, grid)
        summaries = summarise_points(temporary_path, staging_directory, studies, layout, grid, point_labels)
        findings = _interleave_messages(point_labels, [summary.findings for summary in summaries])
        outcome = RunOutcome(
            output_directory,
            [message.format_line() for message in findings],
            _interleave_messages(point_labels, [summary.warnings for summary in summaries]),
            failures,
        )
        write_drawn_settings(temporary_path, experiment)
        netcdf.add_attributes(
            temporary_path,
            _build_attributes(experiment, studies, results, outcome) | _build_padding_attribute(layout, grid),
        )
        for point_index, (study, point_results) in enumerate(points):
            for name, content in study.iter_output_files(point_results):
                path = staging_directory / (f"point_{point_index}" if grid else "") / name
                if isinstance(content, str):
                    write_text(path, content)
                else:
                    path.parent.mkdir(exist_ok=True)
                    content(path)
        # This precedes the rename of results.nc, so that a kill cannot leave outdated files next to it.
        edited_names = _replace_derived_files(output_directory, staging_directory)
        write_config(output_directory, experiment)
    if edited_names:
        remark = (
            "These edited files were kept, and describe the earlier results: "
            f"{format_truncated_list(edited_names)}."
        )
        return replace(outcome, remarks=[remark])
    return outcome


def _replace_derived_files(directory: Path, staging_directory: Path) -> list[str]:
    """Replace the derived files in `directory` with those in `staging_directory`.

    Returns the relative paths of outdated files that were kept because the user has edited them.
    """
    manifest = Manifest(directory)
    if (directory / RESULTS_FILENAME).exists() and COVERAGE_ATTRIBUTE not in read_attributes(directory):
        manifest.record_files(find_legacy_files(directory))
    return manifest.replace_files(staging_directory)


def _write_blocks(
    path: Path, points: Sequence[tuple[Study, GridPointResults]], grid: dict[str, Any]
) -> DatasetLayout:
    """Write the blocks of all `points` to a NetCDF file at `path`, and return its layout.

    `points` has the study and the task results of each grid point, in row-major order, from which the study
    builds its blocks: dicts of arrays by variable name. The layout has the file's dimensions and labels, and
    each point's positions in them. `grid` has the labels of each grid dimension by name.
    """
    with points[0][1].store.create_scratch_directory() as scratch_directory:
        spooled_paths = [_spool_blocks(study, results, scratch_directory) for study, results in points]

        def iter_point_blocks() -> Iterator[Iterable[Block]]:
            """Yield the blocks of each grid point, from its spooled files if it has any."""
            for paths, (study, results) in zip(spooled_paths, points, strict=True):
                yield read_block_files(paths) if paths else study.iter_blocks(results)

        row_dimensions = frozenset(name for study, _ in points for name in study.row_dimensions)
        layout = DatasetLayout([study.variables for study, _ in points], row_dimensions, iter_point_blocks())
        try:
            netcdf.write_dataset(path, layout, grid, iter_point_blocks())
        except RuntimeError as error:  # The NetCDF library raises this for any failed write.
            raise OSError(f"{error}; the disk may be full") from error
    return layout


def _spool_blocks(study: Study, results: GridPointResults, directory: Path) -> list[Path]:
    """Write the blocks that `study` makes from `results` to `directory`, concatenated, and return the paths.

    `results` has one grid point's task results, and a block is a dict of arrays by variable name. Each file
    is one pickled block, in order. The list is empty unless `study.has_small_blocks`.
    """
    if not study.has_small_blocks:
        return []
    return write_block_files(concatenate_blocks(study, study.iter_blocks(results)), directory)


def _build_padding_attribute(layout: DatasetLayout, grid: dict[str, Any]) -> dict[str, str]:
    """Return the `padding` attribute for `remove_grid_padding`, given the `layout` of the points of `grid`.

    The result is `{"padding": text}`, or is empty if all points have the same labels and variables. `grid`
    has the labels of each grid dimension by name. The attribute is JSON with `grid` and, for each point, its
    own "labels", its "absent" variables and the dimensions along which variables are "repeated".
    """
    points = []
    for point in range(prod(map(len, grid.values()))):
        variable_names, indexers = layout.list_data_variables(point), layout.get_point_indexers(point)
        label_positions = {name: np.r_[indexers[name]] for name in layout.labels if name in indexers}
        point_padding = {
            "labels": {
                name: _compress_labels(layout.labels[name][positions].tolist())
                for name, positions in label_positions.items()
                if len(positions) < layout.sizes[name] and _has_unique_labels(layout.labels[name])
            },
            "absent": [name for name in layout.list_data_variables() if name not in variable_names]
            + sorted(layout.labels.keys() - label_positions.keys()),
            "repeated": {
                name: dimensions
                for name in variable_names
                if (dimensions := layout.get_broadcast_dimensions(point, name))
            },
        }
        points.append({name: entry for name, entry in point_padding.items() if entry})
    return {"padding": json.dumps({"grid": grid, "points": points})} if any(points) else {}


def _compress_labels(labels: list[Any]) -> list[Any] | int:
    """Return the length of `labels` if they are 0, 1, 2, ..., as for a million replicates; else `labels`.

    `labels` are one grid point's coordinate values along one dimension."""
    return len(labels) if labels == list(range(len(labels))) else labels


def _has_unique_labels(labels: Any) -> bool:
    """Return whether the one-dimensional array `labels` has no duplicates."""
    return len(set(labels.tolist())) == len(labels)


def _interleave_messages(
    point_labels: Sequence[dict[str, Any]], texts_by_point: Sequence[Sequence[str]]
) -> list[PointMessage]:
    """Return the first message of every grid point, then the second, so that the main ones lead.

    `point_labels` has each point's swept values by key, and `texts_by_point` its messages.
    """
    labels = [
        " ".join(f"{name}={label}" for name, label in point.items() if name != "sample_seed")
        for point in point_labels
    ]
    return [
        PointMessage(label, text)
        for texts in zip_longest(*texts_by_point)
        for label, text in zip(labels, texts, strict=True)
        if text is not None
    ]


def _build_attributes(
    experiment: Experiment, studies: Sequence[Study], results: Sequence[GridPointResults], outcome: RunOutcome
) -> dict[str, str | int]:
    """Return the global attributes of `results.nc` for the run of `experiment` that ended in `outcome`.

    `studies` and `results` have one entry for each grid point. The attributes, by name, are `format_version`,
    `study`, `seed` and `config` (YAML), and as JSON `versions`, `inputs` (digests by path), `coverage`
    (completed tasks), `grid` (dimension names), `citations`, `findings`, `warnings` and `failures`.
    """
    digests = collect_input_digests(studies)
    incremental_digests = {
        path: digests[path] for study in studies for path in study.list_incremental_inputs()
    }
    json_attributes = {
        "versions": get_software_versions(),
        "inputs": digests,
        COVERAGE_ATTRIBUTE: compute_coverage(results, incremental_digests),
        "grid": experiment.list_dimension_names(),
        "citations": list(dict.fromkeys(citation for study in studies for citation in study.citations)),
        **{name: getattr(outcome, name) for name in ("findings", "warnings", "failures")},
    }
    seeds = list(dict.fromkeys(point.seed for point in experiment.grid_points))
    return {
        "format_version": FORMAT_VERSION,
        "study": experiment.study_name,
        "config": format_config_yaml(experiment),
        "seed": seeds[0] if len(seeds) == 1 else json.dumps(seeds),
        **{name: json.dumps(value) for name, value in json_attributes.items()},
    }


def collect_input_digests(studies: Sequence[Study]) -> dict[str, str]:
    """Return the SHA-256, by path, of every input file of `studies`."""
    return {path: digest for study in studies for path, digest in study.get_input_digests().items()}
