#!/bin/bash
# Trains on all the job's GPUs, over as many allocations as it takes.
# Usage: sbatch [--nodes=N] train.sbatch CONFIG RUN_FOLDER [section.key=value...]
#
#SBATCH --job-name=plait
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Five minutes before the limit, Slurm signals the ranks. Allow for one step and one save.
#SBATCH --signal=USR1@300
set -euo pipefail

config=$1 run=$2
shift 2
log=$(mktemp)
trap 'rm "$log"' EXIT

srun --mpi=pmix --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  plait train "$config" "output=$run" checkpoint.every=1000 "$@" | tee "$log"

# Slurm requeues neither a job that stops ahead of its time limit nor, before version 24.05, one that
# exits within the grace time of a pre-emption. scancel sends SIGTERM too, but sets no PreemptTime.
was_preempted() { [[ $(scontrol show job "$SLURM_JOB_ID") == *PreemptTime=[0-9]* ]]; }
if grep -q '^Stopped by SIGUSR1' "$log" || { grep -q '^Stopped by' "$log" && was_preempted; }; then
  scontrol requeue "$SLURM_JOB_ID"
fi
