"""What does `route` cost on two well-known layers, beside the routers of SGLang, TensorRT-LLM and Triton?

`record` measures it on this GPU, as `topklab record routing` does, and `Routers` draws conclusions from the run.
"""

from topklab.lab.studies.routing.findings import Routers
from topklab.lab.studies.routing.recording import record

__all__ = ["Routers", "record", "table"]


def table() -> str:
    """Measure now, and return the verdict and the tables as Markdown."""
    return Routers(record()).markdown()
