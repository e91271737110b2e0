#!/bin/bash
# evobatch on several SLURM nodes. Untested on SLURM. For one node, run evobatch itself with no Ray commands.
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail
source "$HOME/evobatch/.venv/bin/activate"

export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN
# With this file present, Ray does not query the cloud metadata addresses.
[ -e ~/ray_bootstrap_config.yaml ] || echo '{}' > ~/ray_bootstrap_config.yaml

# Other jobs may share a node, so Ray gets its own directory, and chooses free ports (port 0).
ray_directory=$(mktemp -d /tmp/ray.XXXXXX)
trap 'rm -rf "$ray_directory"' EXIT
free_ports=(--min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)
ray start --head --port=0 --ray-client-server-port=0 "${free_ports[@]}" --temp-dir="$ray_directory" \
  --include-dashboard=false --num-cpus="$((SLURM_CPUS_PER_TASK - 1))"
address=$(cat "$ray_directory/ray_current_cluster")
srun --nodes="$((SLURM_NNODES - 1))" --ntasks="$((SLURM_NNODES - 1))" --exclude="$SLURMD_NODENAME" \
  --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  ray start --address="$address" "${free_ports[@]}" --num-cpus="$SLURM_CPUS_PER_TASK" --block &

# The output is fixed, so a requeued job resumes.
evobatch experiment=pgbsm_sim2 executor=cluster executor.address="$address" output="$SLURM_SUBMIT_DIR/sim2"
