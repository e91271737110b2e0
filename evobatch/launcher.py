"""Run a validated experiment and write its output directory."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from evobatch.batch.budget import ResourceBudget
from evobatch.batch.running.platform_support import adapt_to_platform, describe_platform_limits
from evobatch.batch.running.schedule import run_tasks
from evobatch.batch.storage.checkpoints import CheckpointStore
from evobatch.batch.storage.collect import collect_input_digests, collect_results
from evobatch.batch.storage.layout import merge_variable_schemas
from evobatch.batch.storage.outcome import RunOutcome
from evobatch.batch.storage.output_directory import (
    REPORT_FILENAME,
    check_experiment_matches,
    create_output_directory,
    lock_output_directory,
    resolve_output_directory,
)
from evobatch.batch.storage.resume import load_finished_outcome, update_replicate_counts
from evobatch.batch.storage.superseding import retire_stored_run, supersedes_stored_run
from evobatch.config.experiment import Experiment, RerunSource, RunSettings, to_dimension_name
from evobatch.config.stored_config import CONFIG_FILENAME, LOG_FILENAME
from evobatch.errors import EvobatchError, InputError, format_truncated_list
from evobatch.numerics.process_pool import enable_parallelism
from evobatch.results.results_io import open_migrated_results
from evobatch.study_interface import Study

log = logging.getLogger("evobatch")


def check_experiment(experiment: Experiment) -> tuple[list[str], list[str]]:
    """Check `experiment` without computing, and return the lines of its plan and its non-fatal problems.

    Raises `InputError` for any problem that would prevent the run.
    """
    studies = open_studies(experiment)
    if (
        (output_directory := resolve_output_directory(experiment))
        and experiment.run_settings.executor.name != "job"
        and not supersedes_stored_run(output_directory, experiment, studies)
    ):
        load_finished_outcome(
            output_directory,
            CheckpointStore(output_directory),
            studies,
            has_more_replicates=bool(check_experiment_matches(output_directory, experiment)),
        )
    _fit_run_to_resources(experiment, studies)
    problems = dict.fromkeys(problem for study in studies for problem in study.find_input_problems())
    return _describe_plan(experiment, studies) + _list_remarks(experiment), list(problems)


def launch_experiment(
    experiment: Experiment, *, report_unfinished: Callable[[Path], None] = lambda _: None
) -> RunOutcome:
    """Run or resume `experiment`, write its results and report, and return the outcome.

    `report_unfinished` is called with the output directory if the run ends with tasks still to compute.
    """
    run_settings, requested_directory = experiment.run_settings, resolve_output_directory(experiment)
    if run_settings.collect and not (requested_directory and requested_directory.is_dir()):
        raise InputError("collect=true needs output=FOLDER, naming the run to collect from.")
    remarks, studies = _list_remarks(experiment), open_studies(experiment)
    # An existing run may be finished, and then needs no resources.
    if not (requested_directory and (requested_directory / CONFIG_FILENAME).exists()):
        _fit_run_to_resources(experiment, studies)
    output_directory = requested_directory or create_output_directory(experiment.name)
    if supersedes_stored_run(output_directory, experiment, studies):
        remarks += retire_stored_run(output_directory, experiment)
    with (
        lock_output_directory(output_directory, experiment) as new_replicate_counts,
        closing(CheckpointStore(output_directory)) as checkpoints,
        enable_parallelism(run_settings.workers),
    ):
        if outcome := load_finished_outcome(
            output_directory, checkpoints, studies, has_more_replicates=bool(new_replicate_counts)
        ):
            checkpoints.remove()
            if (output_directory / REPORT_FILENAME).is_file():
                return outcome
            return _write_run_report(outcome, run_settings)
        run_settings = _fit_run_to_resources(experiment, studies)
        try:
            replicate_counts = update_replicate_counts(output_directory, new_replicate_counts)
            for study in studies:
                study.replicate_counts = replicate_counts
            checkpoints.open()
            log.info("\n".join(_describe_plan(experiment, studies)))
            results = [checkpoints.get_point_results(point) for point in experiment.grid_points]
            run_tasks(studies, results, run_settings)
            outcome = collect_results(output_directory, experiment, studies, results)
            outcome = replace(outcome, remarks=[*remarks, *outcome.remarks])
            log.info("\n".join(outcome.format_lines()))
            if outcome.failures:
                return _write_run_report(outcome, run_settings)
            can_grow = experiment.grid_points[0].can_add_replicates or any(
                studies[0].list_incremental_inputs()
            )
            # The clean-up mostly waits for the disk, so the report is drawn meanwhile.
            with ThreadPoolExecutor(1) as thread_pool:
                clean_up = thread_pool.submit(_clean_up_checkpoints, checkpoints, should_archive=can_grow)
                outcome = _write_run_report(outcome, run_settings)
                clean_up.result()
            return outcome
        except (EvobatchError, OSError) as error:
            log.error("Stopped: %s", error)
            raise
        finally:
            if checkpoints.has_directory():
                report_unfinished(output_directory)


def format_terminal_lines(outcome: RunOutcome, experiment: Experiment) -> list[str]:
    """Return the lines to print for the `outcome` of `experiment`, with a summary table for a grid."""
    if not experiment.grid_axes:
        return outcome.format_lines()
    try:
        from evobatch.report.catalogue import format_grid_summary  # Deferred, as in `_write_run_report`.

        with open_migrated_results(outcome.output_directory) as dataset:
            return outcome.format_lines(format_grid_summary(dataset))
    except Exception:  # The results are already saved, so fall back to the findings without a table.
        return outcome.format_lines()


def _fit_run_to_resources(experiment: Experiment, studies: list[Study]) -> RunSettings:
    """Return the run settings of `experiment` for this platform, with no more workers than fit in memory.

    `studies` has the study of each grid point. Raises `InputError` if their estimated cost exceeds the
    available resources. Workers are not limited with `collect`, or if no study estimates its cost.
    """
    if (budget := _estimate_budget(experiment, studies)) is None or experiment.run_settings.collect:
        return adapt_to_platform(experiment.run_settings)
    budget.require_resources(resolve_output_directory(experiment) or Path("outputs").absolute())
    return budget.limit_workers_to_memory()


def _estimate_budget(experiment: Experiment, studies: list[Study]) -> ResourceBudget | None:
    """Return the estimated CPU time, memory and disk use of `studies`, one per grid point, together.

    `experiment` supplies the run settings. The result is None if no study estimates its cost.
    """
    costs = [cost for study in studies if (cost := study.estimate_cost())]
    return ResourceBudget.from_costs(costs, adapt_to_platform(experiment.run_settings)) if costs else None


def _clean_up_checkpoints(checkpoints: CheckpointStore, *, should_archive: bool) -> None:
    """Delete the `checkpoints` of a finished run, after writing them to tasks.zip if `should_archive`."""
    if should_archive:
        checkpoints.write_archive()
    checkpoints.remove()


def _write_run_report(outcome: RunOutcome, run_settings: RunSettings) -> RunOutcome:
    """Write the report if `run_settings` enables it, and return `outcome` with any error as `report_error`.

    The error is not raised, because the results are already saved.
    """
    try:
        if run_settings.report:
            # Deferred: `check=true` and `report=false` need not wait for matplotlib.
            from evobatch.report.page import write_report

            write_report(outcome.output_directory)
    except Exception as error:
        log.exception("The report failed.")
        message = (
            f"{REPORT_FILENAME} could not be made ({type(error).__name__}: {error}). "
            f"The results and tables in {outcome.output_directory} are saved, "
            f"and {LOG_FILENAME} has the details. The same command with "
            f"output={outcome.output_directory} tries the report again."
        )
        return replace(outcome, report_error=message)
    return outcome


def open_studies(experiment: Experiment) -> list[Study]:
    """Return the study of each grid point of `experiment`, or raise `InputError` with all their problems."""
    studies: list[Study] = []
    problems: list[str] = []
    for point in experiment.grid_points:
        try:
            studies.append(point.open_study())
        except InputError as error:
            problems.extend(error.problems)
    if problems:
        raise InputError(*dict.fromkeys(problems))
    variables = merge_variable_schemas(study.variables for study in studies)
    reserved_names = {name for key, variable in variables.items() for name in (key, *variable.dimensions)}
    swept_keys = [*experiment.grid_axes, *experiment.intervals]
    if conflicting_keys := [key for key in swept_keys if to_dimension_name(key) in reserved_names]:
        raise InputError(f"`{conflicting_keys[0]}` cannot be swept, because the results use that name.")
    if experiment.rerun_source:
        _require_same_inputs(experiment.rerun_source, collect_input_digests(studies))
    output_directory, reusable_filename = (
        resolve_output_directory(experiment),
        experiment.grid_points[0].reusable_filename,
    )
    if output_directory and reusable_filename and (path := output_directory / reusable_filename).is_file():
        for study in studies:
            study.reuse_file(path)
    return studies


def _require_same_inputs(rerun_source: RerunSource, current_digests: dict[str, str]) -> None:
    """Raise `InputError` if the input files have changed since the stored run `rerun_source`.

    `current_digests` has the SHA-256 of each input by path. A path of both runs must have the same digest. If
    no study setting was overridden, both runs must also have the same set of file contents.
    """
    stored_digests = rerun_source.input_digests
    changed_paths = [
        path
        for path in current_digests
        if stored_digests.get(path, current_digests[path]) != current_digests[path]
    ]
    if rerun_source.is_exact:  # Compare by content, since downloaded data have machine-specific paths.
        shared_digests = set(stored_digests.values()) & set(current_digests.values())
        changed_paths += [
            path
            for path, digest in (stored_digests | current_digests).items()
            if digest not in shared_digests
        ]
    if changed_paths:
        raise InputError(
            f"The inputs have changed since {rerun_source.path} was made: "
            f"{format_truncated_list(sorted(set(changed_paths)))}. "
            f"To run its settings on the files as they are now, give its {CONFIG_FILENAME} as the experiment."
        )


def _list_remarks(experiment: Experiment) -> list[str]:
    """Return remarks on `experiment`: this platform's limits, and a repeated run's changed random stream.

    Raises `InputError` for a run setting that this platform cannot obey.
    """
    remarks = describe_platform_limits(experiment.run_settings)
    if (rerun_source := experiment.rerun_source) and rerun_source.stream_change:
        remarks.append(f"{rerun_source.path}: {rerun_source.stream_change}")
    return remarks


def _describe_plan(experiment: Experiment, studies: list[Study]) -> list[str]:
    """Return the lines of the plan of `experiment`: its grid, the first of `studies`, and the total cost."""
    grid_heading = [f"A grid of {len(studies):,} points over {', '.join(experiment.grid_axes)}. The first:"]
    budget = _estimate_budget(experiment, studies)
    return (
        (grid_heading if experiment.grid_axes else [])
        + studies[0].describe_plan()
        + ([budget.format_estimate()] if budget else [])
    )
