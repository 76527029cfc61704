"""Executed notebooks as one HTML page that needs no network."""

from collections.abc import Sequence
from pathlib import Path

import jinja2
import vl_convert

from topklab.core.files import replacing
from topklab.lab.report.notebooks import Outcome
from topklab.lab.report.sections import section_of

_FOLDER = Path(__file__).parent


def write_page(outcomes: Sequence[Outcome], path: Path) -> None:
    names = [outcome.name for outcome in outcomes]
    page = jinja2.Template((_FOLDER / "page.html").read_text("utf-8"), autoescape=True).render(
        studies=[section_of(outcome, names) for outcome in outcomes],
        style=(_FOLDER / "page.css").read_text("utf-8"),
        script=(_FOLDER / "page.js").read_text("utf-8"),
        vega=vl_convert.javascript_bundle(),  # type: ignore[call-arg]
    )
    with replacing(path) as draft:
        draft.write_text(page, "utf-8")
