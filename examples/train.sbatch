#!/bin/bash
# A run that outlasts time limits and pre-emption: sbatch examples/train.sbatch CONFIG [section.key=value ...]
#SBATCH --job-name=ptrain
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --time=04:00:00
# The workers get SIGUSR1 five to six minutes before the limit. That must cover an evaluation and a checkpoint.
#SBATCH --signal=USR1@300
# After pre-emption or a node's failure, Slurm starts this script again, with the same job id.
#SBATCH --requeue
#SBATCH --open-mode=append

srun --mpi=pmix ptrain "$@" --resume "output.dir=runs/job-$SLURM_JOB_ID"
status=$?

# The workers have saved and stopped for SIGUSR1. A time limit doesn't requeue a job by itself.
if ((status == 128 + $(kill -l USR1))); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
