"""From the outcomes of the timing loop to a run's table, which has a record for each sample."""

import math
from collections import Counter
from typing import TYPE_CHECKING, Any

from topklab.core.errors import require
from topklab.core.keys import dtype_name
from topklab.lab.bench.contestants import Contestant
from topklab.lab.bench.loop import Outcome
from topklab.lab.bench.runs import COLUMNS
from topklab.lab.bench.workloads import Workload

if TYPE_CHECKING:
    import pandas as pd

Record = dict[str, Any]

TOO_LARGE = Outcome("unsupported", "the workload and its check do not fit in the GPU's memory")


def case_record(workload: Workload, distribution: str, sorted: bool, contestant: Contestant) -> Record:
    """The columns that name a case and a contestant. The others are those of a first cold sample that went well."""
    return vars(workload) | {
        "workload": str(workload),
        "dtype": dtype_name(workload.dtype),
        "distribution": distribution,
        "sorted": sorted,
        "timing": "cold",
        "contestant": contestant.name,
        "role": contestant.role_on(workload),
        "implementation": "",
        "status": "ok",
        "detail": "",
        "sample": 0,
    }


def sample_records(case: Record, outcome: Outcome, implementation: str = "") -> list[Record]:
    """A record for each sample of an outcome, or a single record without a time if it has none."""
    common = case | {"implementation": implementation, "status": outcome.status, "detail": outcome.detail}
    times = outcome.microseconds or [math.nan]
    return [common | {"sample": number, "microseconds": taken} for number, taken in enumerate(times)]


def table_of(records: list[Record]) -> "pd.DataFrame":
    """The records as a table: the columns of every run first, then any that a study added."""
    table = require("pandas", "measure").DataFrame(records)
    columns = list(dict.fromkeys([*COLUMNS, *table]))
    return table.reindex(columns=columns).astype({"microseconds": float})


def torch_kernels(samples: "pd.DataFrame") -> dict[str, int]:
    """In how many cases each of torch's kernels was timed."""
    cases = samples[(samples.contestant == "torch") & (samples.status == "ok") & (samples["sample"] == 0)]
    return dict(Counter(cases.implementation))
