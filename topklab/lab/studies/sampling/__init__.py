"""Does `sample` draw from the right distribution, and what does it cost beside FlashInfer, SGLang and vLLM?

`Filters` shows what each filter keeps of real logits. `obtain` measures on this GPU or finds a recording, and
`Sampling` draws conclusions from the run. `record` is what `topklab record sampling` does.
"""

from topklab.lab.studies.sampling.filters import Filters
from topklab.lab.studies.sampling.findings import Sampling
from topklab.lab.studies.sampling.recording import obtain, record

__all__ = ["Filters", "Sampling", "obtain", "record"]
