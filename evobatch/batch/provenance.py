"""The software versions that produced a result."""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

from evobatch.version import __version__

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


@cache
def get_numerical_versions() -> dict[str, str]:
    """Return the versions that determine a task's result, on which driver, workers and checkpoints agree.

    The keys are "evobatch_source" (16 hexadecimal digits of a digest of the package's source files), "numpy",
    "scipy" and "numba".
    """
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE_DIRECTORY.rglob("*.py")):
        digest.update(path.relative_to(_PACKAGE_DIRECTORY).as_posix().encode() + path.read_bytes())
    library_versions = {name: version(name) for name in ("numpy", "scipy", "numba")}
    return {"evobatch_source": digest.hexdigest()[:16], **library_versions}


def get_software_versions() -> dict[str, str]:
    """Return all the versions that `results.nc` records, by name.

    The keys are "evobatch", "evobatch_source" (a digest of the source files), "numpy", "scipy", "numba",
    "xarray", "netcdf4", "pandas", "hydra-core" and "python".
    """
    library_versions = {name: version(name) for name in ("xarray", "netcdf4", "pandas", "hydra-core")}
    return {
        "evobatch": __version__,
        **get_numerical_versions(),
        **library_versions,
        "python": platform.python_version(),
    }
