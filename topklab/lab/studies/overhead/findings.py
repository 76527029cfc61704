"""The overhead of a call, as a Markdown table."""

from collections.abc import Sequence

from topklab.lab.studies.overhead.recording import Overhead

_ROW_NAMES = (
    "Host time per call",
    "Wall time per call, back to back",
    "One call and a synchronise",
    "First call, compiling",
    "First call, from the disk cache",
)


def markdown(overheads: Sequence[Overhead]) -> str:
    """A table with a column for each case that `record` measured."""
    columns = [["float32", *_ROW_NAMES]]
    for (rows, n, k), ours, theirs, compiling_s, loading_s in overheads:
        eager = [f"{our:.1f} us (torch.topk: {their:.1f})" for our, their in zip(ours, theirs, strict=True)]
        columns.append([f"{rows} x {n}, k={k}", *eager, f"{compiling_s:.3f} s", f"{loading_s:.3f} s"])
    header, *body = zip(*columns, strict=True)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ("---",) * len(header), *body))
