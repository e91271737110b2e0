"""The command line. Hydra is imported after `--help`, and the numerical libraries after validation."""

import argparse
import gc
import io
import os
import shlex
import signal
import subprocess
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from evobatch.api import write_report
from evobatch.config.help import format_help, format_report_help
from evobatch.errors import EvobatchError, InputError
from evobatch.version import __version__

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_INCOMPLETE = 1, 2, 3
# Allocations between garbage collections. Collecting the libraries' objects more often only costs time.
GC_THRESHOLD = 200_000


class _ArgumentParser(argparse.ArgumentParser):
    """An argument parser that raises `InputError` instead of exiting."""

    def error(self, message: str) -> NoReturn:
        """Raise `InputError` with argparse's `message`."""
        raise InputError(f"{message}. See --help.")


class _TerminationInterrupt(KeyboardInterrupt):
    """Raised on SIGTERM, so that it ends a run in the same way as Ctrl-C."""


def run_program() -> int:
    """Run `main` as the process's entry point, and return the exit code.

    This changes interpreter-wide settings, which `main` must not impose on a Python caller.
    """
    gc.set_threshold(GC_THRESHOLD)
    _configure_output_encoding()
    # A script's background job starts with SIGINT ignored, but should still stop cleanly.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return main()
    finally:
        gc.freeze()


def main(arguments: Sequence[str] | None = None, *, show_resume_command: bool = True) -> int:
    """Run the command line `arguments`, by default `sys.argv[1:]`, and return the exit code.

    If `show_resume_command` is true, an unfinished run prints the command that resumes it. The code is 0 on
    success, 1 on failure, 2 for invalid input, 3 if tasks are incomplete, and 128 plus the signal's number
    after an interrupt.
    """
    arguments = sys.argv[1:] if arguments is None else arguments
    _set_library_environment()
    signal.signal(signal.SIGTERM, _raise_termination)
    try:
        return _dispatch_command(arguments, show_resume_command)
    except InputError as error:
        for problem in error.problems:
            _print_error(f"error: {problem}")
        return EXIT_BAD_INPUT
    except (EvobatchError, OSError) as error:
        _print_error(f"error: {error}")
        return EXIT_FAILED
    except KeyboardInterrupt as interrupt:
        return 128 + (signal.SIGTERM if isinstance(interrupt, _TerminationInterrupt) else signal.SIGINT)


def _configure_output_encoding() -> None:
    """Let standard output and standard error print any character, such as χ, whatever their encoding.

    A redirected stream becomes UTF-8, unless `PYTHONIOENCODING` is set. A stream that keeps another encoding
    prints an escape sequence for each character that it lacks.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.encoding != "utf-8":
            keeps_encoding = stream.isatty() or os.getenv("PYTHONIOENCODING")
            stream.reconfigure(encoding=None if keeps_encoding else "utf-8", errors="backslashreplace")


def _set_library_environment() -> None:
    """Set the environment variables that OpenBLAS, Apple's Accelerate and HDF5 read when they are loaded."""
    # Idle BLAS threads busy-wait on the workers' cores.
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["VECLIB_MAXIMUM_THREADS"] = "1"
    # HDF5 fails on file systems without locks, and needs none here: no file is modified in place.
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")


def _dispatch_command(arguments: Sequence[str], show_resume_command: bool) -> int:
    """Parse and execute the command-line `arguments`, without the program's name; return the exit code.

    The code is 0 on success, 1 if the report failed, and 3 if tasks are incomplete. If `show_resume_command`
    is true, an unfinished run prints the command that resumes it.
    """
    parser = _ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir", "-cp", "--config-path", action="append", default=[])
    parser.add_argument("-cn", "--config-name")
    parser.add_argument("-c", "--cfg", choices=["job"])
    parser.add_argument("-p", "--package")
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("-i", "--info", choices=["defaults", "defaults-tree", "searchpath"])
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("--format", action="append", default=[])
    parser.add_argument("--gene")
    parser.add_argument("--version", action="store_true")
    options = parser.parse_intermixed_args(arguments)
    config_directories = [Path(directory).expanduser().absolute() for directory in options.config_dir]
    if options.version:
        print(f"evobatch {__version__}")
        return 0
    if options.help or not arguments:
        program = _format_program_name()
        is_report = options.overrides[:1] == ["report"]
        print(
            format_report_help(program)
            if is_report
            else format_help(program, options.overrides, config_directories)
        )
        return 0

    if options.overrides[:1] == ["report"]:
        if len(options.overrides) != 2:
            raise InputError("`report` takes one results.nc, or its directory.")
        with warnings.catch_warnings(record=True) as caught_warnings:
            print(f"Report: {write_report(options.overrides[1], formats=options.format, gene=options.gene)}")
        for warning in caught_warnings:
            _print_error(f"warning: {warning.message}")
        return 0
    if options.format or options.gene is not None:
        raise InputError(f"{'--format' if options.format else '--gene'} requires `report`. See --help.")

    if (options.resolve or options.package) and not options.cfg:
        raise InputError("--resolve and --package go with --cfg job.")

    from evobatch.config.compose import print_hydra_info
    from evobatch.config.config_dump import dump_config
    from evobatch.config.grid import expand_grid
    from evobatch.config.request import ConfigRequest

    request = ConfigRequest(
        options.overrides,
        multirun=options.multirun,
        config_directories=config_directories,
        config_name=options.config_name,
    )
    if options.info:
        print_hydra_info(options.info, request.group_choices, config_directories, request.primary_config_path)
    if options.cfg:
        print(dump_config(request, resolve=options.resolve, package=options.package), end="")
    if options.info or options.cfg:
        return 0
    experiment = expand_grid(request)

    from evobatch.launcher import check_experiment, format_terminal_lines, launch_experiment

    # Inputs that are stored on a cluster are checked there, by a job.
    if experiment.run_settings.check and getattr(experiment.run_settings.executor, "send_inputs", True):
        plan, problems = check_experiment(experiment)
        print("\n".join(plan), flush=True)
        for problem in problems:
            _print_error(f"warning: {problem}")
        print(
            "The run can start, but it will skip each analysis that has a warning above."
            if problems
            else "No problems found."
        )
        return 0

    def format_command(output_directory: Path, *extra_overrides: str) -> str:
        """Return the current command line with `output_directory` as its output, plus `extra_overrides`."""
        replaced_prefixes = (
            "output=",
            "collect=",
            "executor.cancel=",
            "executor.follow=",
            "hydra.run.dir=",
            "hydra.sweep.dir=",
        )
        kept_arguments = [
            argument for argument in arguments if not argument.lstrip("+").startswith(replaced_prefixes)
        ]
        return _join_arguments(
            [*_get_program_arguments(), *kept_arguments, f"output={output_directory}", *extra_overrides]
        )

    if experiment.run_settings.executor.name == "job":
        from evobatch.jobs.submission import run_job

        return run_job(experiment, format_command)

    def report_unfinished(output_directory: Path) -> None:
        """Tell the user that the run in `output_directory` is unfinished, and how to resume it."""
        _print_error(
            "Finished work is kept."
            + (f" To resume:\n  {format_command(output_directory)}" if show_resume_command else "")
        )

    outcome = launch_experiment(experiment, report_unfinished=report_unfinished)
    print("\n".join(format_terminal_lines(outcome, experiment)))
    if outcome.report_error:
        _print_error(f"error: {outcome.report_error}")
    if outcome.failures:
        return EXIT_INCOMPLETE
    return EXIT_FAILED if outcome.report_error else 0


def _get_program_arguments() -> list[str]:
    """Return the command-line arguments that start this program, such as `python -m evobatch`."""
    script = sys.argv[0]
    if script.endswith("__main__.py"):
        return [sys.executable, "-m", "evobatch"]
    return [sys.executable, script] if script.endswith(".py") else [script]


def _format_program_name() -> str:
    """Return the command that starts this program for a usage line, without an executable's directory."""
    arguments = _get_program_arguments()
    return _join_arguments(arguments) if len(arguments) > 1 else Path(arguments[0]).name


def _join_arguments(arguments: Sequence[str]) -> str:
    """Return `arguments` as one command line, quoted for a POSIX shell or, on Windows, for its own."""
    return subprocess.list2cmdline(arguments) if os.name == "nt" else shlex.join(arguments)


def _raise_termination(*_: object) -> NoReturn:
    """Handle SIGTERM by raising `_TerminationInterrupt`."""
    raise _TerminationInterrupt


def _print_error(message: str) -> None:
    """Print `message` to standard error."""
    print(message, file=sys.stderr)
