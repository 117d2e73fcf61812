"""A capture that a launcher started once for each rank."""

import hashlib
import os
from dataclasses import dataclass

# The variables that hold the rank, the number of ranks, and what tells one launch from the next.
_LAUNCHERS = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"]),
    ("PMI_RANK", "PMI_SIZE", ["SLURM_JOB_ID", "SLURM_STEP_ID", "PMI_JOBID", "PMI_KVSNAME"]),
    ("RANK", "WORLD_SIZE", ["TORCHELASTIC_RUN_ID", "MASTER_PORT"]),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ["SLURM_JOB_ID", "SLURM_STEP_ID"]),
    ("SLURM_PROCID", "SLURM_NTASKS", ["SLURM_JOB_ID", "SLURM_STEP_ID"]),
]


@dataclass(frozen=True)
class Rank:
    number: int
    size: int
    job: str


def this_rank() -> Rank | None:
    env = os.environ
    for rank, size, job in _LAUNCHERS:
        # A batch script has Slurm's variables too, and some clusters set RANK for whole nodes.
        lone = (
            size == "SLURM_NTASKS" and "SLURM_JOB_ID" in env and "SLURM_LOCALID" in env and "SLURM_STEP_ID" not in env
        ) or (rank == "RANK" and "LOCAL_RANK" not in env)
        if env.get(rank, "").isdigit() and env.get(size, "").isdigit() and int(env[size]) > 1 and not lone:
            name = "-".join(env[each] for each in job if each in env)
            short = name if name.replace("-", "").isdigit() else hashlib.sha256(name.encode()).hexdigest()[:6]
            return Rank(int(env[rank]), int(env[size]), short)
    return None
