import os
import subprocess
import sys

import pytest

from tests.cli_helpers import PROJECT_ROOT, load_results


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_runs_outside_the_checkout(tmp_path, source, request):
    if source == "wheel":
        site = request.getfixturevalue("installed_wheel")
    elif (PROJECT_ROOT / ".git").exists():
        pip, site = [sys.executable, "-m", "pip", "-q"], tmp_path / "site"
        subprocess.run([*pip, "install", "--no-deps", "-t", site, f"git+file://{PROJECT_ROOT}"], check=True)
    else:
        pytest.skip("needs a git checkout")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    print_config_directory = [
        sys.executable,
        "-c",
        "from evobatch.config.catalogue import BUILTIN_CONFIG_DIRECTORY; print(BUILTIN_CONFIG_DIRECTORY)",
    ]
    assert subprocess.check_output(print_config_directory, **options).startswith(str(site))
    for number, arguments in enumerate(
        ["fgm25d replicates=50", "pgbsm_example", "pgbsm_sim2 replicates=1 analyse=false"]
    ):
        subprocess.run(
            [site / "bin" / "evobatch", *f"experiment={arguments}".split(), f"output={number}"],
            check=True,
            **options,
        )
        assert load_results(tmp_path / str(number)).attrs["failures"] == "[]"
        assert (tmp_path / str(number) / "report.html").exists()
