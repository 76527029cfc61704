"""An `Explanation` as the HTML table that a notebook shows."""

import dataclasses
import html
from collections.abc import Iterable, Sequence
from typing import Any

# JupyterLab sets a table's text to the right, which is hard to read for sentences.
_CELL_STYLE = "text-align:left;vertical-align:top"


def as_html(explained: Any) -> str:
    """What would run comes first. The other plans and variants are many, so they stay folded until they are clicked."""
    lines = [
        ("Problem", explained.problem.summary),
        ("GPU", explained.describe_gpu()),
        ("Variant", f"{explained.variant} ({explained.reason})"),
        ("Plan", _describe_plan(explained.plan)),
    ]
    for kernel in explained.kernels:
        lines.append(("Kernel", f"{kernel.name}: {kernel.registers} registers, {kernel.spill_bytes} bytes spilled"))
    plans = [plan for plan in explained.candidates.get(explained.variant, ()) if plan != explained.plan]
    other_plans = [(type(plan).__name__, _describe_fields(plan)) for plan in plans]
    return (
        _table(lines)
        + _folded(f"Other plans of {explained.variant} that are worth timing", other_plans)
        + _folded("Why no other variant runs", list(explained.others.items()))
    )


def _describe_plan(plan: Any) -> str:
    fields = _describe_fields(plan)
    return f"{type(plan).__name__}: {fields}" if fields else str(plan)


def _describe_fields(plan: Any) -> str:
    """No space is put around `=`, so a line can break only between two fields."""
    fields = dataclasses.fields(plan) if dataclasses.is_dataclass(plan) else ()
    return ", ".join(f"{field.name}={getattr(plan, field.name)!r}" for field in fields)


def _table(lines: Iterable[tuple[str, str]]) -> str:
    rows = "".join(
        f'<tr><th style="{_CELL_STYLE};white-space:nowrap">{html.escape(name)}</th>'
        f'<td style="{_CELL_STYLE}">{html.escape(text)}</td></tr>'
        for name, text in lines
    )
    return f'<table style="margin-left:0;table-layout:auto">{rows}</table>'


def _folded(title: str, lines: Sequence[tuple[str, str]]) -> str:
    return f"<details><summary>{html.escape(title)} ({len(lines)})</summary>{_table(lines)}</details>" if lines else ""
