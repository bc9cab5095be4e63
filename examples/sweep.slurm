#!/bin/bash
# Runs a sweep as a Slurm array, in which each job takes one shard:
#     sbatch --array=1-8 sweep.slurm CONFIG FOLDER [OPTION]...
# `crosslane report FOLDER` and `crosslane compare` then take the shards as one sweep. To go on with shards that were cut
# short, submit the same array again.
#SBATCH --job-name=crosslane
#SBATCH --nodes=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --gpus-per-node=1
set -euo pipefail

[ $# -ge 2 ] && [ "${SLURM_ARRAY_TASK_MIN:-} ${SLURM_ARRAY_TASK_MAX:-}" = "1 ${SLURM_ARRAY_TASK_COUNT:-}" ] ||
    { echo 'usage: sbatch --array=1-N sweep.slurm CONFIG FOLDER [OPTION]...' >&2 && exit 2; }
exec crosslane run "$1" --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" --out "$2/$SLURM_ARRAY_TASK_ID" --resume "${@:3}"
