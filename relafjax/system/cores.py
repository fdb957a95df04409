"""How many cores this process may keep busy."""

import os

import loky

from relafjax.system import launch


def count() -> int:
    """The least that its affinity, its container's quota and its share of a job allow.

    Not every cluster binds tasks to cores, so each of a machine's tasks may see all of them.
    """
    task = launch.scheduled()
    share = (launch.number("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1) // task.local_count
    if task.launcher == launch.SLURM:
        share = launch.number("SLURM_CPUS_PER_TASK") or share
    return max(1, min(share, loky.cpu_count()))
