#!/bin/bash
# One run per seed; the array index is the seed.
#   sbatch --gpus=1 seeds.sbatch test --ckpt_path CKPT
#SBATCH --job-name=ittd-seeds
#SBATCH --array=0-4
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=USR1@120
#SBATCH --open-mode=append

# In some SLURM versions, srun does not inherit --cpus-per-task.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" ittd "$@" --seed_everything "$SLURM_ARRAY_TASK_ID"
status=$?
if [ $status -eq 75 ]; then
    # For one task of an array, SLURM_JOB_ID is the id of the whole array.
    array_task=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
    scontrol requeue "${array_task:-$SLURM_JOB_ID}"
fi
exit $status
