"""A Ray cluster of several nodes on this machine, in the project's safe environment."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from evobatch.batch.running.ray_start import OBJECT_STORE_BYTES_PER_WORKER, build_ray_environment
from tests.cli_helpers import wait_until

# `ray start` refuses to join a cluster while Ray is kept to loopback, so nodes are made directly.
NODE_SCRIPT = """
import json, signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

options = json.loads(sys.argv[1])
Node(RayParams(**options), head="gcs_address" not in options)
print("node started", flush=True)
signal.pause()
"""


def find_free_port():
    """Return a TCP port that is free on the loopback address."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class LoopbackCluster:
    """A context manager for a cluster whose head has no CPU, so that all work goes to the added nodes."""

    def __init__(self, *, enable_jobs=False, require_token=True):
        self._temporary_directory = tempfile.TemporaryDirectory(
            prefix="evo", dir="/tmp", ignore_cleanup_errors=True
        )
        self.home_directory = Path(self._temporary_directory.name)
        self.environment = build_ray_environment(self.home_directory)
        if not require_token:
            self.environment["RAY_AUTH_MODE"] = "disabled"
            del self.environment["RAY_AUTH_TOKEN"]
        self.environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.environment["RAY_DASHBOARD_METRIC_PORT"] = str(find_free_port())
        # The nodes must get the code from the driver.
        self.environment.pop("PYTHONPATH", None)
        port, jobs_port = find_free_port(), find_free_port()
        self.address, self.jobs_address = f"127.0.0.1:{port}", f"http://127.0.0.1:{jobs_port}"
        self.nodes = []
        self._head_options = {
            "gcs_server_port": port,
            "temp_dir": f"{self.home_directory}/ray",
            "no_monitor": True,
        }
        self._head_options |= {
            "include_dashboard": enable_jobs,
            "dashboard_host": "127.0.0.1",
            "dashboard_port": jobs_port,
        }

    def __enter__(self):
        try:
            self._start_node(self._head_options | {"num_cpus": 0}, {})
            # As `ray start` does; without it, a job may join any other Ray on the machine.
            (self.home_directory / "ray" / "ray_current_cluster").write_text(self.address)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            self.kill_node(node)
        self._temporary_directory.cleanup()

    def add_node(self, cpus=1, **environment):
        """Start a node with `cpus` CPUs and the further `environment` variables, and return its process."""
        return self._start_node({"gcs_address": self.address, "num_cpus": cpus}, environment)

    def kill_node(self, node):
        """Kill the process `node` and its descendants."""
        with suppress(psutil.NoSuchProcess):
            for process in [node, *node.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        node.wait()

    def _start_node(self, options, environment):
        """Start a node with Ray's `options` and `environment`, and return its process once it is ready."""
        log = self.home_directory / f"node{len(self.nodes)}.log"
        options |= {"node_ip_address": "127.0.0.1", "object_store_memory": OBJECT_STORE_BYTES_PER_WORKER}
        options |= {
            "num_gpus": 0,
            "include_log_monitor": False,
            "dashboard_agent_listen_port": find_free_port(),
        }
        with log.open("w") as output:
            node = psutil.Popen(
                [sys.executable, "-c", NODE_SCRIPT, json.dumps(options)],
                env=self.environment | environment,
                cwd=self.home_directory,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        self.nodes.append(node)
        wait_until(lambda: "node started" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node
