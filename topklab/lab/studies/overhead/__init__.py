"""What do a small eager call and a first call cost?

`python -m topklab.lab.studies.overhead` measures it on this GPU, and prints a Markdown table.
"""

import torch

from topklab.lab.studies.overhead.findings import markdown
from topklab.lab.studies.overhead.recording import record

__all__ = ["markdown", "record", "table"]


def table() -> str:
    """Measure now, and return the table under a line that names the GPU."""
    measured = record()
    return f"On an {torch.cuda.get_device_name()}, with torch {torch.__version__}:\n\n{markdown(measured)}"
