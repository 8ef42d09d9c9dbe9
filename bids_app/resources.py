"""What this job was given, which in a container or on a cluster is less than the machine has."""

import os
from pathlib import Path

import joblib
import psutil

CGROUP_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def given_cores() -> int:
    """The cores that affinity and the container's quota allow."""
    return joblib.cpu_count()


def given_memory_gb() -> float:
    """The least of the machine's memory, the container's limit and Slurm's grant."""
    limits = [text for path in CGROUP_LIMITS if path.exists() and (text := path.read_text().strip()).isdigit()]
    slurm_mb = (
        int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * given_cores()
    )
    return min(filter(None, [psutil.virtual_memory().total, *map(int, limits), slurm_mb * 2**20])) / 2**30
