"""topklab.variants."""

import dataclasses
import html

from topklab.core.keys import DTYPES, dtype_name
from topklab.dispatch.registry import registry
from topklab.kernels.variant import Variant


class Variants(dict[str, Variant]):
    """Variants by name. Shows as a table."""

    def table(self) -> list[tuple[str, ...]]:
        rows = [("variant", "what it is", "dtypes", "limits", "gives up")]
        for variant in self.values():
            dtypes = "all" if variant.dtypes == DTYPES else ", ".join(map(dtype_name, variant.dtypes))
            broken = [name for name, kept in dataclasses.asdict(variant.promises).items() if not kept]
            rows.append((variant.name, variant.summary, dtypes, variant.limits, ", ".join(broken) or "nothing"))
        return list(rows)

    def __repr__(self) -> str:
        header, *rows = self.table()
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, ("---",) * len(header), *rows))

    def _repr_html_(self) -> str:
        rows = []
        for number, row in enumerate(self.table()):
            tag = "td" if number else "th"
            # JupyterLab would set the sentences to the right.
            cells = "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in row)
            rows.append(f"<tr>{cells}</tr>")
        return f"<table>{''.join(rows)}</table>"


def variants() -> Variants:
    """A dict of every variant by name, with its promises and limits. It prints as a table."""
    return Variants(registry())
