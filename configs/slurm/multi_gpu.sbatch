#!/bin/bash
# One `fit` or `test` with a task per GPU. After a signal it requeues itself and resumes from its snapshot.
#   sbatch --gpus-per-node=4 multi_gpu.sbatch fit --config daa --data.root DATA
#SBATCH --job-name=ittd
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=USR1@120
#SBATCH --open-mode=append

# Lightning needs each task to see all of the job's GPUs on its node, so srun must not inherit --gpus-per-task.
unset SLURM_GPUS_PER_TASK SLURM_TRES_PER_TASK
# WORLD_SIZE lets the tasks connect before they parse their arguments, so that they report any error once.
export WORLD_SIZE=$((SLURM_JOB_NUM_NODES * SLURM_NTASKS_PER_NODE))
# In some SLURM versions, srun does not inherit --cpus-per-task.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait=120 \
    ittd "$@" --trainer.num_nodes "$SLURM_JOB_NUM_NODES" --trainer.devices "$SLURM_NTASKS_PER_NODE"
status=$?
if [ $status -eq 75 ]; then
    # For one task of an array, SLURM_JOB_ID is the id of the whole array.
    array_task=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
    scontrol requeue "${array_task:-$SLURM_JOB_ID}"
fi
exit $status
