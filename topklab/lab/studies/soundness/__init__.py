"""Are the published kernels right, and do topklab's variants keep their promises?

`obtain` runs the GPU experiments or finds them in a recording, and `Findings` draws conclusions from them. `Reasoning`
holds the searches and proofs, which need no GPU. `conclude` joins the two into a verdict.
"""

import importlib
from typing import TYPE_CHECKING, Any

from topklab.lab.studies.soundness.cases import CORRECTED, KERNELS, PUBLISHED, STREAMING
from topklab.lab.studies.soundness.recording import obtain

if TYPE_CHECKING:
    from topklab.lab.studies.soundness.findings import Findings
    from topklab.lab.studies.soundness.reasoning import Reasoning
    from topklab.lab.studies.soundness.verdict import conclude

__all__ = ["CORRECTED", "KERNELS", "PUBLISHED", "STREAMING", "Findings", "Reasoning", "conclude", "obtain"]

# These need z3 or pandas, which a GPU host that only records need not have.
_LOADED_ON_FIRST_USE = {"Findings": "findings", "Reasoning": "reasoning", "conclude": "verdict"}


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LOADED_ON_FIRST_USE[name]}"), name)
