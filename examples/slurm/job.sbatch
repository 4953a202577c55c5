#!/bin/bash
#SBATCH --job-name=daglane
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#
# Starts a daemon on each node of the job, and runs the command that follows this script's name:
#
#   sbatch --gpus-per-node=8 --cpus-per-task=32 job.sbatch python train.py
#
# A node's daemon and all of its actors are one task, and share that task's processors.
set -euo pipefail

# Every node must have this folder. So actors can work in it, rather than in copies.
export DAGLANE_SHARED_FOLDERS=${DAGLANE_SHARED_FOLDERS:-$PWD}
folder=$(mktemp -d "$PWD/daglane-job.XXXXXX")
trap 'kill "${daemons:-}" 2>/dev/null || true; wait; rm -rf "$folder"' EXIT
export DAGLANE_TOKEN_FILE=$folder/token
od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$DAGLANE_TOKEN_FILE"

# If others can read the cluster's network, give --tls-cert and --tls-key instead.
# Some versions of srun do not take --cpus-per-task from the job.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  daglaned --allow-plaintext --address-file "$folder/address" &
daemons=$!
until [[ -e $folder/address ]]; do
  kill -0 "$daemons"
  sleep 0.1
done
DAGLANE_ADDRESS=$(<"$folder/address")
export DAGLANE_ADDRESS
daglane nodes --wait 60

"$@"
