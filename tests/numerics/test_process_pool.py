import os
import signal
import subprocess
import sys
from functools import partial

import psutil
import pytest
from joblib import cpu_count

from evobatch.errors import InputError
from evobatch.numerics.process_pool import enable_parallelism, run_parallel
from tests.cli_helpers import PROJECT_ROOT, filter_running_processes, wait_until

needs_two_cores = pytest.mark.skipif(cpu_count() < 2, reason="needs two cores")
# A user's script, with no `__main__` guard.
SCRIPT = """
import time
from evobatch.numerics.process_pool import enable_parallelism, run_parallel
try:
    with enable_parallelism(2):
        run_parallel([lambda: (print("started", flush=True), time.sleep(1))] * 100)
except KeyboardInterrupt:
    pass
"""


def test_calls_run_in_this_process_unless_parallelism_is_enabled():
    assert run_parallel([os.getpid] * 2) == [os.getpid()] * 2
    with enable_parallelism(1):
        assert run_parallel([os.getpid] * 2) == [os.getpid()] * 2
    assert run_parallel([]) == []


@needs_two_cores
@pytest.mark.parametrize("use_threads", [False, True])
def test_results_keep_their_order_and_errors_their_type(use_threads):
    def raise_input_error():
        raise InputError("first", "second")

    with enable_parallelism(2):
        calls = [os.getpid, *(partial(pow, 2, exponent) for exponent in range(4))]
        process_id, *powers = run_parallel(calls, use_threads=use_threads)
        with pytest.raises(InputError) as caught:
            run_parallel([os.getpid, raise_input_error], use_threads=use_threads)
    assert (process_id == os.getpid(), powers) == (use_threads, [1, 2, 4, 8])
    assert list(caught.value.problems) == ["first", "second"]


@needs_two_cores
@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_a_stopped_parent(signal_number):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-c", SCRIPT], cwd=PROJECT_ROOT, **pipes) as parent:
        assert "started" in parent.stdout.readline()
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(signal_number)
        wait_until(lambda: not filter_running_processes(children), timeout_seconds=60)
        assert children
        assert signal_number == signal.SIGKILL or "Traceback" not in parent.stdout.read()


@needs_two_cores
def test_calls_are_repeated_here_if_a_process_is_lost():
    parent_id = os.getpid()
    with enable_parallelism(2):
        results = run_parallel([lambda: os.getpid() == parent_id or os._exit(1)] * 2)
    assert results == [True, True]
