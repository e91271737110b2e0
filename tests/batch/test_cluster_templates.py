"""The example cluster files. No test here starts Ray: the SLURM script calls shell functions instead."""

import subprocess

import yaml

from tests.cli_helpers import PROJECT_ROOT

TEMPLATE_DIRECTORY = PROJECT_ROOT / "docs" / "examples"
MOCK_ACTIVATE_SCRIPT = """
python() { echo token; }
ray() {
  echo "ray $* $(cat ~/ray_bootstrap_config.yaml) $RAY_USAGE_STATS_ENABLED [$RAY_USAGE_STATS_REPORT_URL]"
  for argument; do
    case $argument in --temp-dir=*) printf node1:40123 > "${argument#*=}/ray_current_cluster";; esac
  done
}
srun() { echo "srun $*"; }
evobatch() { wait; echo "evobatch $*"; }
"""


def test_the_slurm_script_uses_the_port_that_ray_chose(tmp_path):
    activate_path = tmp_path / "evobatch" / ".venv" / "bin" / "activate"
    activate_path.parent.mkdir(parents=True)
    activate_path.write_text(MOCK_ACTIVATE_SCRIPT)
    environment = {
        "HOME": str(tmp_path),
        "PATH": "/usr/bin:/bin",
        "SLURM_CPUS_PER_TASK": "4",
        "SLURM_NNODES": "2",
        "SLURMD_NODENAME": "node1",
        "SLURM_SUBMIT_DIR": str(tmp_path),
    }
    head, worker, driver = subprocess.check_output(
        ["bash", TEMPLATE_DIRECTORY / "slurm.sh"], env=environment, text=True
    ).splitlines()
    assert "--port=0" in head.split() and head.endswith("{} 0 []")
    assert "--address=node1:40123" in worker.split()
    assert "executor.address=node1:40123" in driver.split()


def test_the_kuberay_head_has_the_settings_that_stop_metadata_queries():
    config_map, job = yaml.safe_load_all((TEMPLATE_DIRECTORY / "kuberay.yaml").read_text())
    pod = job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
    [container] = pod["containers"]
    environment = {variable["name"]: variable["value"] for variable in container["env"]}
    assert (environment["RAY_USAGE_STATS_ENABLED"], environment["RAY_USAGE_STATS_REPORT_URL"]) == ("0", "")
    mounts = {mount["mountPath"]: mount for mount in container["volumeMounts"]}
    mount = mounts[f"{environment['HOME']}/ray_bootstrap_config.yaml"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    assert volumes[mount["name"]]["configMap"]["name"] == config_map["metadata"]["name"]
    assert config_map["data"][mount["subPath"]] == "{}"
