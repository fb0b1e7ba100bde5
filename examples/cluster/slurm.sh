#!/bin/bash
# A Ray cluster for one run. Not run by the project's tests. With simreal-gen's environment active:
#   sbatch slurm.sh scene=bin_pick n=1e6 out="$SCRATCH/bin_pick"
# A job that is requeued, or submitted again, goes on where it stopped.
#SBATCH --job-name=simreal-gen
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --signal=B:TERM@120
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c "import secrets; print(secrets.token_hex(32))")
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# This script runs on the job's first node, which becomes the head.
port=$((20000 + SLURM_JOB_ID % 10000))
head=$(hostname):$port

# Two of its cores stay free for Ray and the driver. SLURM ends Ray with the job.
ray start --head --port="$port" --include-dashboard=false --num-cpus=$((SLURM_CPUS_PER_TASK - 2))
for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
    if [ "$node" != "$SLURMD_NODENAME" ]; then
        # One step a node, so that the others outlive it. The run takes them in as they come up.
        srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$node" \
            ray start --address="$head" --num-cpus="$SLURM_CPUS_PER_TASK" --block &
    fi
done

# With exec, the signal two minutes before the time limit reaches the driver alone.
exec simreal-gen run "$@" ray.address="$head"
