"""Submit an experiment through Ray Jobs, and follow, reattach to or cancel it.

A job is identified by its output directory, so the command that submits it also reattaches or resumes.
"""

import logging
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import Any

from evobatch.batch.running.ray_start import translate_cluster_error
from evobatch.batch.storage.collect import collect_input_digests
from evobatch.batch.storage.output_directory import append_timestamp
from evobatch.config.experiment import Experiment, JobExecutor
from evobatch.errors import EvobatchError, InputError
from evobatch.jobs.bundle import compute_short_digest, pack_job_bundle
from evobatch.launcher import open_studies

POLL_SECONDS = 0.5


def run_job(experiment: Experiment, format_command: Callable[..., str]) -> int:
    """Submit, reattach to or cancel the job for `experiment`, and return the exit code.

    `format_command(output_directory, *overrides)` returns the user's command line with that output directory
    and those additional `key=value` arguments, for display. The exit code is the job's, or 0 if the job is
    cancelled or not followed.
    """
    executor = experiment.run_settings.executor
    assert isinstance(executor, JobExecutor)
    if executor.cancel and not experiment.run_settings.output:
        raise InputError("executor.cancel=true needs the job's output=FOLDER.")
    output_directory = experiment.run_settings.output or Path(
        "evobatch-outputs", append_timestamp(experiment.name)
    )
    # A relative path would be inside the job's working directory, which Ray deletes.
    if not output_directory.is_absolute() and not str(output_directory).startswith("~"):
        output_directory = Path("~") / output_directory
    sends_inputs = executor.send_inputs and not executor.cancel
    input_digests = collect_input_digests(open_studies(experiment)) if sends_inputs else {}
    client = _JobClient(executor)
    output_digest, content_digest = (
        compute_short_digest(str(output_directory)),
        compute_short_digest([experiment.to_resolved_config(), input_digests]),
    )
    attempts = [
        job
        for job in client.call("list_jobs")
        if (job.submission_id or "").startswith(f"evobatch-{output_digest}")
    ]
    running_job = next((job for job in attempts if not job.status.is_terminal()), None)
    if executor.cancel:
        if running_job is None:
            raise InputError(f"No job is writing to {output_directory}.")
        client.call("stop_job", running_job.submission_id)
        client.wait_for_job(running_job.submission_id, show_log=False)
        return 0
    if running_job and running_job.metadata["content"] != content_digest:
        raise InputError(
            f"A job with a different experiment is writing to {output_directory}. Choose another output."
        )

    submission_id = (
        running_job.submission_id if running_job else f"evobatch-{output_digest}-{time.time_ns():x}"
    )
    if not running_job:
        with tempfile.TemporaryDirectory() as bundle_directory:
            client.call(
                "submit_job",
                submission_id=submission_id,
                # A shell runs this, so it must contain no user input.
                entrypoint="python -m evobatch.job_driver",
                runtime_env=pack_job_bundle(
                    Path(bundle_directory), experiment, output_directory, input_digests
                ),
                metadata={"content": content_digest},
                disable_timeout=True,
            )
    print(f"Job {submission_id} writes its results to {output_directory} on the cluster's head node.")
    print(
        "It continues if you disconnect. "
        f"To follow it again, or resume it:\n  {format_command(output_directory)}"
    )
    print(f"To cancel it:\n  {format_command(output_directory, 'executor.cancel=true')}", flush=True)
    return client.wait_for_job(submission_id) if executor.follow else 0


class _JobClient:
    """A Ray Jobs client for `executor.address` whose requests time out after `executor.wait` seconds."""

    def __init__(self, executor: JobExecutor) -> None:
        if find_spec("aiohttp") is None:
            raise InputError("executor=job needs the `jobs` extra: pip install '.[jobs]' in a checkout.")
        # Ray would give these variables precedence over executor.address.
        for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
            os.environ.pop(name, None)
        from ray.job_submission import JobSubmissionClient

        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
        logging.getLogger("ray").setLevel(logging.ERROR)
        self._executor = executor
        self._client = self._call_with_timeout(lambda: JobSubmissionClient(executor.address), executor.wait)

    def call(self, method_name: str, *arguments: Any, disable_timeout: bool = False, **options: Any) -> Any:
        """Return the result of the `JobSubmissionClient` method `method_name`.

        `arguments` and `options` are passed to it. `disable_timeout` lets it take any length of time.
        """
        method = getattr(self._client, method_name)
        return self._call_with_timeout(
            lambda: method(*arguments, **options), None if disable_timeout else self._executor.wait
        )

    def wait_for_job(self, submission_id: str, *, show_log: bool = True) -> int:
        """Wait for the job `submission_id` to end, printing its log if `show_log`; return its exit code."""
        printed_length = 0
        while True:
            job_info = self.call("get_job_info", submission_id)
            if show_log:
                log = self.call("get_job_logs", submission_id)
                print(log[printed_length:], end="", flush=True)
                printed_length = max(printed_length, len(log))
            if job_info.status.is_terminal():
                # Ray's message repeats the log, unless the job never ran or was killed.
                needs_message = job_info.status.value == "FAILED" and (
                    job_info.driver_exit_code not in (1, 2, 3) or not printed_length
                )
                print(
                    f"The job {job_info.status.value.lower()}"
                    + (f": {job_info.message}" if needs_message else ".")
                )
                return 0 if job_info.status.value == "SUCCEEDED" else max(1, job_info.driver_exit_code or 1)
            time.sleep(POLL_SECONDS)

    def _call_with_timeout[Result](
        self, request: Callable[[], Result], timeout_seconds: float | None
    ) -> Result:
        """Return `request()`, or raise `EvobatchError` if it fails or takes more than `timeout_seconds`.

        Ray's client has no timeout, so the request runs in a daemon thread. If `timeout_seconds` is None,
        there is no timeout.
        """
        future: Future[Result] = Future()

        def run_request() -> None:
            """Store the result or the exception of `request()` in `future`."""
            try:
                future.set_result(request())
            except Exception as error:
                future.set_exception(error)

        Thread(target=run_request, daemon=True).start()
        address = self._executor.address
        try:
            return future.result(timeout_seconds)
        except Exception as error:
            if type(error) in (TimeoutError, ConnectionError):  # A rejected token raises a subclass.
                raise EvobatchError(f"No Ray Jobs server answered at {address}.") from None
            raise translate_cluster_error(error, address) from None
