"""The peak memory of a job."""

import re
from pathlib import Path


def peak_megabytes():
    """Not `ru_maxrss`, which starts at the peak of the process that started this one."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
