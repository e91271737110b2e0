"""The only code through which evobatch starts or joins Ray.

By default, Ray queries the cloud metadata addresses, even with usage statistics disabled, and listens
on the machine's network address. The environment that is built here prevents both.
"""

import os
import re
import secrets
import site
import socket
from pathlib import Path

from joblib import cpu_count

from evobatch.errors import EvobatchError
from evobatch.numerics.kernel_cache import PACKAGE_PARENT, get_cache_root

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_BASE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    **SINGLE_THREAD_ENVIRONMENT,
}
# Despite its name, this keeps Ray on loopback on every system.
_LOOPBACK_ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# Inherited RAY_ variables could open ports or join another cluster. Only the memory settings are kept.
_DROPPED_VARIABLE_PATTERN = re.compile(r"RAY_(?!(?i:\w*memory|task_oom|object_spilling_directory))")
# Ray's default would reserve a third of the machine's memory; results are stored only in transit.
OBJECT_STORE_BYTES_PER_WORKER = 80 * 2**20


def build_ray_environment(home_directory: Path, *, cluster_address: str | None = None) -> dict[str, str]:
    """Return all environment variables, by name, for a process that starts or joins Ray.

    Without `cluster_address`, they are for a private Ray instance on loopback with a new token, and
    `home_directory` is prepared as its `HOME`. With it, they are for joining the cluster at that HOST:PORT.
    They include this process's variables, except most `RAY_` ones for a private instance.
    """
    inherited = dict(os.environ)
    if not (PACKAGE_PARENT / "numpy").exists():  # a checkout, which need not be installed
        inherited["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(PACKAGE_PARENT), os.getenv("PYTHONPATH")])
        )
    if cluster_address is not None:
        is_loopback = cluster_address.startswith(("127.", "localhost:", "[::1]"))
        return inherited | _BASE_ENVIRONMENT | (_LOOPBACK_ENVIRONMENT if is_loopback else {})
    # Ray skips its metadata requests when it finds this file in the home directory.
    (home_directory / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        **{name: value for name, value in inherited.items() if not _DROPPED_VARIABLE_PATTERN.match(name)},
        **_BASE_ENVIRONMENT,
        **_LOOPBACK_ENVIRONMENT,
        # A standalone head node reports once that statistics are disabled; an empty URL prevents that.
        "RAY_USAGE_STATS_REPORT_URL": "",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "HOME": str(home_directory),
        "PYTHONUSERBASE": site.getuserbase(),
        "EVOBATCH_CACHE": str(get_cache_root().absolute()),
        "no_proxy": "*",
    }


def start_ray(home_directory: Path, *, workers: int | None, cluster_address: str | None) -> None:
    """Start or join Ray, in a process whose environment comes from `build_ray_environment`.

    Parameters
    ----------
    home_directory
        The directory that was passed to `build_ray_environment`. Ray's temporary files are written to it.
    workers
        The number of CPUs of a private instance, or None for all usable cores.
    cluster_address
        The HOST:PORT of a cluster to join, or "auto"; None starts a private instance.
    """
    import ray

    if cluster_address is not None:
        _require_listener(cluster_address)
        # Workers receive the driver's source code, so they need only the libraries.
        runtime_env = {
            "py_modules": [str(PACKAGE_PARENT / "evobatch")],
            "env_vars": SINGLE_THREAD_ENVIRONMENT,
        }
        ray.init(address=cluster_address, runtime_env=runtime_env, log_to_driver=False)
        return
    if Path.home() != home_directory or any(
        os.getenv(name) != value for name, value in (_BASE_ENVIRONMENT | _LOOPBACK_ENVIRONMENT).items()
    ):
        raise RuntimeError("Ray may start only in the environment made by build_ray_environment().")
    workers = workers or count_usable_cores()
    ray.init(
        address="local",
        include_dashboard=False,
        num_cpus=workers,
        num_gpus=0,
        object_store_memory=OBJECT_STORE_BYTES_PER_WORKER * min(workers, 16),
        log_to_driver=False,
        _temp_dir=str(home_directory),
    )


def _require_listener(address: str) -> None:
    """Raise `EvobatchError` unless `address` accepts a TCP connection or is "auto".

    Ray would retry a closed port for minutes, or report a missing token instead.
    """
    if address != "auto":
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port))).close()
        except (OSError, OverflowError) as error:
            raise EvobatchError(f"No Ray cluster answered at {address}: {error}.") from None


def translate_cluster_error(error: Exception, address: str) -> EvobatchError:
    """Return an `EvobatchError` that explains `error`, which came from the cluster at `address`.

    If `error` is already an `EvobatchError`, it is returned unchanged.
    """
    if isinstance(error, EvobatchError):
        return error
    if "authentication" in f"{type(error).__name__} {error}".lower():
        return EvobatchError(
            f"The cluster at {address} refused this client's authentication. If it has a token, set "
            "RAY_AUTH_MODE=token and the right RAY_AUTH_TOKEN. If it has none, set RAY_AUTH_MODE=disabled."
        )
    return EvobatchError(f"The Ray cluster at {address} cannot be used: {' '.join(str(error).split())[:400]}")


def count_usable_cores() -> int:
    """Return the number of cores that both the affinity mask and the cgroup quota allow."""
    return int(cpu_count())
