"""The API reference, from the signatures and docstrings of topklab's public names."""

import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

import topklab
from topklab.calls.explain import Explanation
from topklab.integrations.override import Override
from topklab.lab.bench.autotune import Tuning
from topklab.lab.check.report import Report
from topklab.lab.fork.function import Fork
from topklab.lab.profile.result import Profile
from topklab.lab.trace.function import Trace
from topklab.ops.route.layer import Routing
from topklab.ops.sample.function import Logprobs

# A user gets these from the public functions, and never has to import them.
_RESULT_TYPES = (Explanation, Fork, Logprobs, Override, Profile, Report, Routing, Trace, Tuning)
_MAX_LINE = 110


def variants() -> str:
    return repr(topklab.variants())


def names() -> list[str]:
    """A line of links to every name, and then a section for each."""
    public = dict(_public_names())
    links = ", ".join(f"[`{name.removeprefix('topklab.')}`](#{name.replace('.', '').lower()})" for name in public)
    return [links, *(part for name, value in public.items() for part in _section(name, value))]


def result_types() -> list[str]:
    return [part for kind in _RESULT_TYPES for part in _section(kind.__name__, kind)]


def _public_names() -> Iterator[tuple[str, Any]]:
    for name in sorted(dir(topklab), key=str.lower):
        yield f"topklab.{name}", getattr(topklab, name)
    for module_name in topklab._LAZY_MODULES:
        module = getattr(topklab, module_name)
        for name in module.__all__:
            member = getattr(module, name)
            yield f"{module.__name__}.{name}", getattr(member, "fn", member)  # Triton keeps a function in `fn`.


def _section(name: str, value: Any) -> list[str]:
    docstring = inspect.cleandoc(value.__doc__ or "")
    if not docstring or docstring.startswith(f"{name}("):  # A dataclass without a docstring gets its signature as one.
        raise ValueError(f"{name} is public, so it needs a docstring")
    text, *labelled = re.split(r"^(Args|Attributes):\n", docstring, flags=re.MULTILINE)
    parts = [f"### `{name}`"]
    if not inspect.isclass(value):
        parts.append(f"```text\n{_signature(name, value)}\n```")
    parts.append(text.strip())
    parts += [_entries(label, body) for label, body in zip(labelled[::2], labelled[1::2], strict=True)]
    if not inspect.isfunction(value):
        parts.append(_members(value if inspect.isclass(value) else type(value)))
    return parts


def _parameters(function: Callable[..., Any]) -> list[str]:
    """Each with its default. Annotations are left out: most say `Any`, since arrays are taken as well as tensors."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    spelled = [str(each.replace(annotation=each.empty)) for each in parameters]
    kinds = [each.kind for each in parameters]
    if inspect.Parameter.KEYWORD_ONLY in kinds:
        spelled.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
    return spelled


def _signature(name: str, function: Callable[..., Any]) -> str:
    lines = [f"{name}("]
    for parameter in _parameters(function):
        if len(lines[-1]) + len(parameter) > _MAX_LINE:
            lines.append(" " * (len(name) + 1))
        lines[-1] += f"{parameter}, "
    return "\n".join(line.rstrip() for line in lines).removesuffix(",") + ")"


def _entries(label: str, body: str) -> str:
    """A docstring's `Args:` or `Attributes:`. An entry is indented by four spaces, and its further lines by more."""
    entries = (entry.partition(":") for entry in re.split(r"^    (?=\S)", body, flags=re.MULTILINE)[1:])
    rows = [(", ".join(f"`{name}`" for name in names.split(", ")), meaning) for names, _, meaning in entries]
    return _table("Argument" if label == "Args" else "Attribute", rows)


def _members(kind: type) -> str:
    """The documented methods and properties that topklab gives a class."""
    rows = []
    for name, member in inspect.getmembers(kind):
        function = member.fget if isinstance(member, property) else member
        if name.startswith("_") or not inspect.isfunction(function):
            continue
        call = "" if isinstance(member, property) else f"({', '.join(_parameters(function))})"
        if not function.__doc__:
            raise ValueError(f"{kind.__name__}.{name} is public, so it needs a docstring")
        rows.append((f"`{name}{call}`", function.__doc__))
    return _table("Member", rows) if rows else ""


def _table(title: str, rows: list[tuple[str, str]]) -> str:
    lines = [f"| {title} | Meaning |", "|---|---|"]
    for name, meaning in rows:
        sentence = " ".join(meaning.split()).replace("|", r"\|")
        if re.match(r"(a|[a-z]{2,}),? ", sentence):  # This leaves names such as x and torch.int64 as they are.
            sentence = sentence[0].upper() + sentence[1:]
        lines.append(f"| {name} | {sentence} |")
    return "\n".join(lines)
