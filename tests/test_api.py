import asyncio
import inspect
import logging
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import xarray as xr
from hydra import compose, initialize_config_dir

import evobatch
from evobatch.batch.running.ray_start import build_ray_environment
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY

SMALL_WALK_SETTINGS = {
    "generations": 500,
    "replicates": np.int64(8),
    "population": {"size": 200},
    "mutation.rate": 1e-3,
}

CALLER_WITH_RAY_SCRIPT = """
import sys, ray, evobatch
from pathlib import Path
from evobatch.batch.running.ray_start import start_ray

start_ray(Path.home(), workers=1, cluster_address=None)
mine = ray.put("mine")
settings = {"generations": 200, "replicates": 4, "executor.min_seconds": 0, "workers": 1, "report": False}
print(evobatch.run("fgm2d", settings, output=sys.argv[1]).sizes["replicate"], ray.get(mine))
"""


def test_a_run_repeats_in_an_event_loop_and_leaves_the_caller_as_it_was(tmp_path, monkeypatch):
    import netCDF4  # noqa: F401  (it sets variables of its own as it loads)

    def get_caller_state():
        root = logging.getLogger()
        return (
            dict(os.environ),
            Path.cwd(),
            dict(matplotlib.rcParams.copy()),
            root.handlers[:],
            signal.getsignal(15),
        )

    async def run_notebook_cell():
        return evobatch.run("fgm2d", SMALL_WALK_SETTINGS, sweep={"dimensions": np.arange(2, 4)})

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    matplotlib.get_backend()
    (tmp_path / "app.yaml").write_text("mine: 1")
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        before = get_caller_state()
        first, second = asyncio.run(run_notebook_cell()), asyncio.run(run_notebook_cell())
        assert get_caller_state() == before
        assert compose("app").mine == 1
    xr.testing.assert_identical(first, second)
    assert first["walk_length"].sizes == {"dimensions": 2, "replicate": 8}
    assert len(list(tmp_path.glob("outputs/*/report.html"))) == 2


@pytest.mark.slow
def test_a_run_beside_the_callers_own_ray(tmp_path):
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        command = [sys.executable, "-c", CALLER_WITH_RAY_SCRIPT, tmp_path]
        printed = subprocess.check_output(
            command, env=build_ray_environment(Path(home)), text=True, timeout=400
        )
    assert printed.split()[-2:] == ["4", "mine"]
    assert "Actors ready" in (tmp_path / "run.log").read_text()


def test_what_is_simulated_can_be_fitted(tmp_path, monkeypatch):
    model = {"generator": "m0", "parameters": {"omega": 0.3, "kappa": 3}, "sites": 1500}
    truth = evobatch.simulate(
        EXAMPLE_DIRECTORY / "species.nwk", output=tmp_path / "simulated", overrides=model
    )
    assert truth.sizes["site"] == 1500
    (alignment,) = (tmp_path / "simulated").rglob("*.fasta")
    monkeypatch.chdir(tmp_path)
    fitted = evobatch.fit(alignment, tree=EXAMPLE_DIRECTORY / "species.nwk", overrides={"models": ("m0",)})
    assert fitted["estimate"].sel(parameter="omega").item() == pytest.approx(0.3, rel=0.1)
    assert [path.name for path in tmp_path.iterdir()] == ["simulated"]


def test_a_notebook_can_show_a_signature():
    assert inspect.signature(evobatch.run).return_annotation == "xr.Dataset"


def test_bad_settings_raise():
    with pytest.raises(evobatch.InputError, match="dimensions=0"):
        evobatch.run("fgm2d", {"dimensions": 0})
    with pytest.raises(evobatch.InputError, match="must have values"):
        evobatch.run("fgm2d", sweep={"dimensions": []})
