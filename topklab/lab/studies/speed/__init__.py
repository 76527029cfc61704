"""How fast is `topklab.topk` against torch, its peers and one read of the input?

`list_cases` says what to measure, `obtain` measures it or finds it in a recording, and `Speed` draws conclusions.
"""

from topklab.lab.studies.speed.cases import list_cases
from topklab.lab.studies.speed.findings import Speed
from topklab.lab.studies.speed.recording import obtain

__all__ = ["Speed", "list_cases", "obtain"]
