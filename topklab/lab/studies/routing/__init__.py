"""What does `route` cost on two well-known layers?

`python -m topklab.lab.studies.routing` measures it on this GPU, and prints a Markdown table.
"""

import torch

from topklab.lab.studies.routing.findings import markdown
from topklab.lab.studies.routing.recording import record

__all__ = ["markdown", "record", "table"]


def table() -> str:
    """Measure now, and return the table under a line that names the GPU."""
    measured = record()
    return f"On an {torch.cuda.get_device_name()}, with torch {torch.__version__}:\n\n{markdown(measured)}"
