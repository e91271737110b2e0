import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from numba.core.codegen import JITCPUCodegen

from evobatch.numerics import kernel_cache
from tests.cli_helpers import PROJECT_ROOT

CALLER = """
from evobatch.callee import inner
from evobatch.numerics.jit import jit_kernel

@jit_kernel
def outer():
    return inner()
"""
CALLEE = """
from evobatch.constant import VALUE
from evobatch.numerics.jit import jit_kernel

@jit_kernel
def inner():
    return VALUE
"""


REFUSE_WRITES = """
import errno, os, sys
def refuse(event, arguments):
    if event == "open" and "kernels" in str(arguments[0]) and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        raise OSError(errno.{0}, os.strerror(errno.{0}))
sys.addaudithook(refuse)
os.access = lambda *_: "{0}" != "EROFS"
"""


@pytest.fixture
def run_kernel(tmp_path):
    """A function that runs a kernel in a new process, and returns its value and its number of cache hits."""
    package = tmp_path / "evobatch"
    shutil.copytree(PROJECT_ROOT / "evobatch" / "numerics", package / "numerics")
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(CALLER)
    (package / "callee.py").write_text(CALLEE)

    def run(value, cache=tmp_path / "cache", fault=None):
        (package / "constant.py").write_text(f"VALUE = {value}")
        script = REFUSE_WRITES.format(fault) if fault else ""
        script += "from evobatch.caller import outer; print(outer(), len(outer.stats.cache_hits))"
        environment = os.environ | {"EVOBATCH_CACHE": str(cache)}
        printed = subprocess.check_output([sys.executable, "-Bc", script], cwd=tmp_path, env=environment)
        return tuple(map(int, printed.split()))

    return run


def test_an_edit_two_files_away_is_compiled_and_no_edit_is_not(run_kernel):
    assert run_kernel(1) == (1, 0)
    assert run_kernel(1) == (1, 1)
    assert run_kernel(2) == (2, 0)


def test_a_cache_that_cannot_be_written_is_still_read(run_kernel, tmp_path):
    assert run_kernel(1, cache=tmp_path / "evobatch" / "caller.py" / "unwritable") == (1, 0)
    assert run_kernel(1, fault="ENOSPC") == (1, 0)
    assert run_kernel(1) == (1, 0)
    assert run_kernel(1, fault="EROFS") == (1, 1)


def test_damaged_entries_are_compiled_again(run_kernel, tmp_path):
    run_kernel(1)
    for path in [*tmp_path.rglob("caller*.nbc"), *tmp_path.rglob("callee*.nbi")]:
        path.write_bytes(path.read_bytes()[:100])
    assert run_kernel(1) == (1, 0)
    assert run_kernel(1) == (1, 1)


def test_each_kind_of_processor_warms_up(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "get_kernel_cache_directory", lambda _: tmp_path)
    calls = []
    for processor in ("old", "old", "new"):
        monkeypatch.setattr(JITCPUCodegen, "magic_tuple", lambda _, name=processor: name)
        kernel_cache.warm_kernel_cache([lambda name=processor: calls.append(name)])
    assert calls == ["old", "new"]


def test_processes_divide_the_warm_ups_and_wait_for_all(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "get_kernel_cache_directory", lambda _: tmp_path)
    barrier, calls = Barrier(2, timeout=30), []

    def warm_up_first():
        barrier.wait()
        calls.append("first")

    def warm_up_second():
        barrier.wait()
        time.sleep(0.1)
        calls.append("second")

    def warm_and_list_calls(_):
        kernel_cache.warm_kernel_cache([warm_up_first, warm_up_second])
        return sorted(calls)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(warm_and_list_calls, range(3))) == [["first", "second"]] * 3
