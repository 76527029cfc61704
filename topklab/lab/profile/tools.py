"""What the parts of a profile that rely on NVIDIA's programs have in common."""

import re
import shutil

from cuda import pathfinder


class Unavailable(Exception):
    """A part of a profile cannot be made on this machine. The message says why, and becomes a note."""


def find_tool(name: str) -> str | None:
    """From NVIDIA's wheels or the CUDA toolkit, and else from the PATH."""
    return pathfinder.find_nvidia_binary_utility(name) or shutil.which(name)


def short_name(kernel: str) -> str:
    """A C++ kernel's name without its result type, namespaces, template arguments and parameters."""
    named = re.search(r"(\w+)[<(]", kernel.replace("(anonymous namespace)", ""))
    return named[1] if named else kernel
