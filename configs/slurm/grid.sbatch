#!/bin/bash
# A grid divided among an array numbered from 0. Afterwards, `ittd grid NAME --tables` writes the tables.
#   sbatch --gpus=1 grid.sbatch daa_main_images --data DATA
# `ittd grid NAME --submit` submits this script for some indices only, and sets ITTD_SHARD_COUNT.
#SBATCH --job-name=ittd-grid
#SBATCH --array=0-7
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --signal=USR1@120
#SBATCH --open-mode=append

# In some SLURM versions, srun does not inherit --cpus-per-task.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    ittd grid "$@" --shard "$SLURM_ARRAY_TASK_ID" "${ITTD_SHARD_COUNT:-$SLURM_ARRAY_TASK_COUNT}"
status=$?
if [ $status -eq 75 ]; then
    # For one task of an array, SLURM_JOB_ID is the id of the whole array.
    array_task=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
    scontrol requeue "${array_task:-$SLURM_JOB_ID}"
fi
exit $status
