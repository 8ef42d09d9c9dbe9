"""What this job was given, which in a container or on a cluster is less than the machine has."""

import os
from pathlib import Path

import psutil

from pipelines.parallel import available_cores

CGROUP_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def given_memory_gb() -> float:
    """The least of the machine's memory, the container's limit and Slurm's grant."""
    limits = [text for path in CGROUP_LIMITS if path.exists() and (text := path.read_text().strip()).isdigit()]
    slurm_mb = (
        int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * available_cores()
    )
    return min(filter(None, [psutil.virtual_memory().total, *map(int, limits), slurm_mb * 2**20])) / 2**30
