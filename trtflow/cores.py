"""How much of the machine this process has."""

import os


def usable_cores() -> int:
    """A container or a batch job may be held to a few of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
