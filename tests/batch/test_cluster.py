"""Runs on a three-node cluster. They take minutes, so they run with `pytest --slow`."""

import os
import random
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path

import pytest

from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY
from tests.cli_helpers import (
    PROJECT_ROOT,
    SMALL_WALK_ARGUMENTS,
    assert_same_results,
    find_actor_processes,
    list_checkpoints,
    start_cli,
    wait_for_exit,
    wait_until,
)
from tests.loopback_cluster import LoopbackCluster, find_free_port

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(find_spec("aiohttp") is None, reason="needs the `jobs` extra"),
]
GRID_ARGUMENTS = ["-m", *SMALL_WALK_ARGUMENTS, "dimensions=2,5", "replicates=1200", "chunk_size=50"]


def write_scan_inputs(directory):
    """Write 12 overlapping segments of the example gene and one invalid file to `directory`.

    Returns the arguments that scan them.
    """
    directory.mkdir()
    records = [record.split() for record in (EXAMPLE_DIRECTORY / "gene.fasta").read_text().split(">")[1:]]
    for gene_index in range(12):
        rows = [f">{name}\n{''.join(lines)[30 * gene_index :][:540]}\n" for name, *lines in records]
        (directory / f"gene{gene_index}.fasta").write_text("".join(rows))
    (directory / "broken.fasta").write_text(">sp01\nAT")
    input_arguments = [
        f"alignment={directory}",
        f"tree={EXAMPLE_DIRECTORY / 'species.nwk'}",
        f"phenotypes={EXAMPLE_DIRECTORY / 'traits.csv'}",
    ]
    return ["experiment=pgbsm", *input_arguments, "report=false"]


@pytest.fixture(scope="module")
def cluster():
    with LoopbackCluster(enable_jobs=True) as loopback_cluster:
        loopback_cluster.add_node()
        loopback_cluster.add_node()
        yield loopback_cluster


@pytest.fixture(scope="module", params=["grid", "scan"])
def reference_run(request, tmp_path_factory):
    """The arguments of a run, and the directory of its serial results."""
    directory = tmp_path_factory.mktemp("work")
    arguments = GRID_ARGUMENTS if request.param == "grid" else write_scan_inputs(directory / "genes")
    wait_for_exit(start_cli(*arguments, "executor=serial", f"output={directory / 'serial'}"))
    return arguments, directory / "serial"


def start_on_cluster(cluster, arguments, output, *overrides, executor="cluster", **environment):
    """Start the command line with `arguments` and `overrides` on `cluster`, and return the process."""
    address = cluster.address if executor == "cluster" else cluster.jobs_address
    settings = [f"executor={executor}", f"executor.address={address}", f"output={output}", *overrides]
    return start_cli(*arguments, *settings, env=cluster.environment | environment)


def find_busy_worker(cluster):
    """Return a node of `cluster` and its actor process that is running a task, or None."""
    for node in cluster.nodes:
        if node.poll() is None:
            for actor in find_actor_processes(node.pid):
                if actor.name().startswith("ray::WorkerActor.run"):
                    return node, actor


@pytest.mark.parametrize("executor", ["cluster", "job"])
def test_results_equal_serial_results_and_contain_no_token(cluster, reference_run, tmp_path, executor):
    output = wait_for_exit(start_on_cluster(cluster, reference_run[0], tmp_path, executor=executor))
    assert_same_results(reference_run[1], tmp_path)
    token = cluster.environment["RAY_AUTH_TOKEN"]
    assert token not in output
    assert not any(token.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize("kill_target", ["actor", "node"])
def test_results_survive_a_lost_worker(cluster, reference_run, tmp_path, kill_target):
    driver = start_on_cluster(cluster, reference_run[0], tmp_path)
    wait_until(lambda: list_checkpoints(tmp_path))
    node, actor = wait_until(lambda: find_busy_worker(cluster))
    if kill_target == "actor":
        actor.kill()
    else:
        cluster.kill_node(node)
        cluster.add_node()
    wait_for_exit(driver)
    assert "A worker was lost" in (tmp_path / "run.log").read_text()
    assert_same_results(reference_run[1], tmp_path)


def wait_for_stage(stage, driver, output):
    """Wait until `driver` reaches `stage` in `output`: 0 start-up, 1 to 3 a new checkpoint, 4 writing."""
    checkpoint_count = len(list_checkpoints(output))

    def has_reached_stage():
        is_writing = list(output.glob(".results*")) or driver.poll() is not None
        return stage == 0 or is_writing or (stage < 4 and len(list_checkpoints(output)) > checkpoint_count)

    wait_until(has_reached_stage)


def test_results_survive_killed_drivers(cluster, reference_run, tmp_path, request):
    """Each driver dies at a random moment: starting up, computing, or writing its results."""
    rng, kill_count, output = random.Random(0), 0, tmp_path / "0"
    for attempt, stage in enumerate(cycle(range(5)), 1):
        driver = start_on_cluster(cluster, reference_run[0], output)
        wait_for_stage(stage, driver, output)
        time.sleep(rng.uniform(0, (3, 0.2, 0.2, 0.2, 0.05)[stage]))
        driver.kill()
        driver_output = driver.communicate()[0]
        assert driver.returncode in (0, -signal.SIGKILL), driver_output
        kill_count += driver.returncode != 0
        if kill_count == request.config.getoption("--driver-kills"):
            break
        if driver.returncode == 0 or stage == 4:
            output = tmp_path / str(attempt)
    for output in tmp_path.iterdir():
        wait_for_exit(start_on_cluster(cluster, reference_run[0], output))
        assert_same_results(reference_run[1], output)


def test_a_job_can_be_detached_reattached_cancelled_and_resumed(cluster, tmp_path):
    def start_job(*overrides):
        return start_on_cluster(
            cluster,
            [*SMALL_WALK_ARGUMENTS, "replicates=6e5", "inference=none"],
            "persistent",
            *overrides,
            executor="job",
        )

    output = cluster.home_directory / "persistent"  # the head node's home directory
    submission_output = wait_for_exit(start_job("executor.follow=false"))
    assert "~/persistent" in submission_output
    wait_until(lambda: list_checkpoints(output))
    assert "different experiment" in wait_for_exit(start_job("seed=2"), 2)
    assert wait_for_exit(start_job("executor.follow=false")).split()[1] == submission_output.split()[1]
    assert "stopped" in wait_for_exit(start_job("executor.cancel=true"))
    assert not (output / "results.nc").exists()
    # The run is too long to end by itself, so the resumed job only collects.
    assert "incomplete" in wait_for_exit(start_job("collect=true"), 3)
    assert "Resuming" in (output / "run.log").read_text()


@pytest.mark.parametrize("executor", ["cluster", "job"])
def test_an_invalid_token_is_reported(cluster, tmp_path, executor):
    assert "token" in wait_for_exit(
        start_on_cluster(cluster, GRID_ARGUMENTS, tmp_path, executor=executor, RAY_AUTH_TOKEN="wrong"), 1
    )


@pytest.mark.parametrize(("executor", "scheme"), [("cluster", ""), ("job", "http://")])
def test_an_unreachable_address_is_reported(tmp_path, executor, scheme):
    address = f"{scheme}127.0.0.1:{find_free_port()}"
    settings = [f"executor={executor}", f"executor.address={address}", f"output={tmp_path}"]
    driver = start_cli(
        *GRID_ARGUMENTS, *settings, env=os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "any"}
    )
    assert f"answered at {address}" in wait_for_exit(driver, 1)


def test_no_free_cpu_then_a_mismatched_node_then_a_node_that_joins(tmp_path):
    with LoopbackCluster() as cluster:
        arguments, output = [*SMALL_WALK_ARGUMENTS, "replicates=20"], tmp_path / "out"
        assert "no free CPU" in wait_for_exit(
            start_on_cluster(cluster, arguments, output, "executor.wait=15"), 1
        )

        metadata = Path(tmp_path, "scipy-0.1.dist-info", "METADATA")
        metadata.parent.mkdir()
        metadata.write_text("Name: scipy\nVersion: 0.1\n")
        node = cluster.add_node(PYTHONPATH=str(tmp_path))
        assert "A worker has scipy 0.1" in wait_for_exit(start_on_cluster(cluster, arguments, output), 1)
        cluster.kill_node(node)

        driver = start_on_cluster(cluster, arguments, output)
        wait_until(lambda: (output / "run.log").read_text().count("Ray is up") == 3)
        cluster.add_node()
        wait_for_exit(driver)


def test_a_cluster_without_a_token_suggests_disabling_authentication(tmp_path):
    with LoopbackCluster(require_token=False) as cluster:
        driver = start_on_cluster(
            cluster, GRID_ARGUMENTS, tmp_path, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="any"
        )
        assert "RAY_AUTH_MODE=disabled" in wait_for_exit(driver, 1)


def test_inputs_on_the_cluster_are_validated_by_the_job(cluster, tmp_path):
    arguments = ["experiment=paths", "table=/absent/table.csv", "executor.send_inputs=false"]
    output = wait_for_exit(start_on_cluster(cluster, arguments, tmp_path, executor="job"), 2)
    assert "error: /absent/table.csv" in output.partition("writes its results")[2]


SMALL_PARTS_SCRIPT = """
from evobatch import cli
from evobatch.jobs import bundle
bundle.MAX_PART_BYTES = 2**17
raise SystemExit(cli.run_program())
"""


def test_a_scan_of_20000_genes_is_submitted(cluster, tmp_path):
    """The files exceed the upload limit of 100 MiB only before compression, so the part size is reduced."""
    scan_arguments = write_scan_inputs(tmp_path / "venv")  # Ray excludes directories with this name.
    contents = [path.read_bytes() for path in (tmp_path / "venv").glob("gene*")]
    for gene_index in range(20_000 - 13):
        (tmp_path / "venv" / f"more{gene_index}.fasta").write_bytes(contents[gene_index % 12])
    assert 20_000 * len(contents[0]) > 100 * 2**20
    job_arguments = [
        *scan_arguments,
        "executor=job",
        f"executor.address={cluster.jobs_address}",
        f"output={tmp_path / 'out'}",
    ]
    command = [sys.executable, "-c", SMALL_PARTS_SCRIPT, *job_arguments, "executor.follow=false"]
    subprocess.run(command, env=cluster.environment, cwd=PROJECT_ROOT, check=True)
    wait_until(lambda: list_checkpoints(tmp_path / "out"))
    wait_for_exit(start_cli(*job_arguments, "executor.cancel=true", env=cluster.environment))
    assert "20,000 genes" in (tmp_path / "out" / "run.log").read_text()
