"""Charts as notebook outputs that need no network: Vega-Lite, which JupyterLab draws by itself."""

import functools
from typing import Any

import altair as alt

__all__ = ["VEGA_LITE", "enable"]

VEGA_LITE = "application/vnd.vegalite.v5+json"  # the newest that JupyterLab knows; our charts use nothing newer
STAGE_SLIDER = "topklab_stage"  # the name of the parameter that steps through a trace's picture


def enable() -> None:
    """Make every Altair chart show in this notebook without a network. topklab's own charts do so without this call.

    Altair's default renderer needs a CDN, and the type that its `mimetype` renderer names fails in nbformat.
    """
    alt.renderers.register("topklab", _bundle)
    alt.renderers.enable("topklab")
    alt.data_transformers.disable_max_rows()


def offline(chart: Any) -> Any:
    """A copy of the chart that shows without a network, even in a notebook that has not called `enable`.

    Calling `enable` here would also change how the user's other charts show, and some viewers could not draw those.
    """
    copy = chart.copy(deep=False)
    if not isinstance(copy, _Offline):
        # Altair's own __setattr__ would take the class for a property of the chart.
        object.__setattr__(copy, "__class__", _offline_class(type(chart)))  # type: ignore[arg-type]
    return copy


class _Offline:
    """Replaces Altair's default renderer for one chart. A renderer that the user has chosen is left in charge."""

    def _repr_mimebundle_(self: Any, *args: Any, **options: Any) -> Any:
        if alt.renderers.active != "default":
            return super()._repr_mimebundle_(*args, **options)  # type: ignore[misc]
        with alt.data_transformers.disable_max_rows():
            return _bundle(self.to_dict())


@functools.cache
def _offline_class(kind: type) -> type:
    """Altair's methods keep a chart's class, so `chart.properties(width=300)` shows offline too."""
    return type(kind.__name__, (_Offline, kind), {})


def _bundle(spec: dict[str, Any], **_: Any) -> dict[str, Any]:
    return bundle(spec, f"<chart: {spec.get('description', 'Vega-Lite')}>")


def bundle(spec: dict[str, Any], text: str) -> dict[str, Any]:
    """The output of a notebook's cell for a Vega-Lite spec. A terminal shows `text` in its place."""
    if "params" in spec:
        spec = spec | {"params": [_with_arrow_keys(param) for param in spec["params"]]}
    return {VEGA_LITE: spec, "text/plain": text}


def _with_arrow_keys(param: dict[str, Any]) -> dict[str, Any]:
    """JupyterLab takes the arrow keys for its own commands, unless a slider has the attribute that is set here.

    Vega copies attributes only to kinds of input that it does not know. It does not know "Range", but a browser does.
    Such an input gives its value as text, so only a slider that is read through `toNumber` may be changed this way.
    """
    if param["name"] != STAGE_SLIDER:
        return param
    return param | {"bind": param["bind"] | {"input": "Range", "data-lm-suppress-shortcuts": "true"}}
