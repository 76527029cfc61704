"""Charts as notebook outputs that need no network: Vega-Lite, which JupyterLab draws by itself."""

from typing import Any

import altair as alt

__all__ = ["VEGA_LITE", "enable"]

VEGA_LITE = "application/vnd.vegalite.v5+json"  # the newest that JupyterLab knows; our charts use nothing newer


def enable() -> None:
    """Make Altair's charts show in this notebook without a network. Call it once, before the first chart.

    Altair's default renderer needs a CDN, and the type that its `mimetype` renderer names fails in nbformat.
    """
    alt.renderers.register("topklab", _bundle)
    alt.renderers.enable("topklab")
    alt.data_transformers.disable_max_rows()


def _bundle(spec: dict[str, Any], **_: Any) -> dict[str, Any]:
    return {VEGA_LITE: spec, "text/plain": f"<chart: {spec.get('description', 'Vega-Lite')}>"}
