"""topklab.fork."""

import codecs
import difflib
import html
import os
import shutil
import textwrap
import uuid
import warnings
from pathlib import Path
from typing import Any

from topklab.core.files import replacing
from topklab.dispatch.registry import add_pinned, lookup, pinned, registry
from topklab.kernels.variant import Promises
from topklab.lab.display import UNBROKEN_LINES
from topklab.lab.fork.record import FILE_NAME, NAME_PATTERN, Record, read_record
from topklab.lab.fork.sources import freeze, installed_source, read_source
from topklab.lab.fork.variant import forked_variant
from topklab.runtime.cubin import Files

_DEFAULT_PARENT_FOLDER = Path("forks")
_RESERVED_NAMES = ("all", "topklab", "torch", "floor")  # These stand beside variants' names in timings.
_MAX_LISTED_MATCHES = 8
_REPR_COLUMNS = 90  # JupyterLab would break a longer line in the middle of a file's name.
# Translucent, so that they suit a light theme and a dark one.
_DIFF_COLOURS = {"+": "#2ea04333", "-": "#f8514933", "@": "#388bfd26"}


class Diff(str):
    """A unified diff, which is empty if nothing has changed. A notebook shows it in colour."""

    def __repr__(self) -> str:
        return str(self) or "No file differs from its original."

    def _repr_html_(self) -> str:
        lines = (
            f'<div style="background:{_DIFF_COLOURS.get(line[:1], "none")}">{html.escape(line)}</div>'
            for line in repr(self).splitlines()
        )
        return f'<pre style="{UNBROKEN_LINES}">{"".join(lines)}</pre>'


class Fork:
    """What `fork` returns. Pass it as `variant=`, and each call runs its files as they are then.

    Attributes:
        name: Its name in traces, timings and reports.
        variant: The name of the variant that it was copied from.
        language: "CUDA C++", "Triton" or "CuTe DSL".
        folder: Where its files are.
    """

    def __init__(self, folder: Path) -> None:
        self._record = read_record(folder)
        self.folder = folder
        self.name = self._record.name
        self.variant = self._record.variant
        self.language, installed = installed_source(lookup(self.variant))
        self._is_outdated = installed != self._record.originals

    @property
    def files(self) -> list[Path]:
        """The source files that its kernels are compiled from, with the shared headers last."""
        return list(self._texts())

    @property
    def promises(self) -> Promises:
        """Those of its variant."""
        return lookup(self.variant).promises

    def replace(self, old: str, new: str, *, file: str | os.PathLike[str] | None = None) -> None:
        """Replace the one occurrence of `old` in the fork's files. None, or several, is a ValueError.

        `file` limits the search to one of `files`, which may be given by its name in the folder.
        """
        if not (isinstance(old, str) and isinstance(new, str) and old):
            raise ValueError("replace takes two strings, and the first must not be empty")
        old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
        texts = self._texts() if file is None else self._text_of(file)
        matches = [(path, at) for path, text in texts.items() for at in _occurrences(old, text)]
        if not matches:
            is_done = new and any(new in text for text in texts.values())
            hint = " The new text is there, so this edit may have been made already." if is_done else ""
            raise ValueError(f"{old!r} does not occur in {file or self.folder}.{hint}")
        if len(matches) > 1:
            lines = [(path, texts[path].count("\n", 0, at) + 1) for path, at in matches[:_MAX_LISTED_MATCHES]]
            places = ", ".join(f"{self._name_of(path)}({line})" for path, line in lines)
            raise ValueError(f"{old!r} occurs {len(matches)} times, as in {places}. Give more of the text, or file=")
        path, _ = matches[0]
        _write_in_its_style(path, texts[path].replace(old, new))

    def diff(self) -> Diff:
        """What has changed since the fork was made."""
        before = self._record.originals
        after = {self._name_of(path): text for path, text in self._texts().items()}
        lines: list[str] = []
        for name in after | before:
            old, new = before.get(name, "").splitlines(), after.get(name, "").splitlines()
            lines += difflib.unified_diff(old, new, f"{self.variant}/{name}", f"{self.name}/{name}", lineterm="")
        return Diff("".join(f"{line}\n" for line in lines))

    def reset(self) -> None:
        """Discard every edit, and copy the installed variant's files again. Files that you added stay."""
        _, originals = installed_source(lookup(self.variant))
        self._record = Record(self.name, self.variant, originals)
        _write_files(self.folder, self._record)
        self._is_outdated = False

    def pin(self) -> str:
        """A name for `variant=` that stands for the files as they are now, whatever edits follow, in this process.

        A call with that name reads no file, so it costs the host no more than a call of an installed variant.
        """
        frozen = freeze(self.folder, self.language)
        name = f"{self.name}@{self.variant}@{frozen.digest}"
        if name not in pinned():
            add_pinned(name, forked_variant(lookup(self.variant), self.name, self.language, frozen))
        return name

    def __repr__(self) -> str:
        texts = {self._name_of(path): text for path, text in self._texts().items()}
        edited = [name for name, text in texts.items() if text != self._record.originals.get(name)]
        files = textwrap.fill(", ".join(texts), _REPR_COLUMNS, initial_indent="  files:  ", subsequent_indent=" " * 10)
        return (
            f"{self.name}: a fork of {self.variant} ({self.language}) in {_short(self.folder)}\n"
            f"{files}\n"
            f"  edited: {', '.join(edited) or 'none'}"
        )

    def _texts(self) -> Files:
        texts = [item for item in freeze(self.folder, self.language).texts if item[0].is_relative_to(self.folder)]
        return dict(sorted(texts, key=lambda item: (len(item[0].parts), item[0].suffix)))

    def _text_of(self, file: str | os.PathLike[str]) -> Files:
        path = self.folder / file
        if path not in self.files:
            raise ValueError(f"the fork has no file {file}; it has {', '.join(map(self._name_of, self.files))}")
        return {path: read_source(path)}

    def _name_of(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()


def fork(variant: str | None = None, name: str | None = None, *, folder: str | os.PathLike[str] | None = None) -> Fork:
    """Copy a variant's device source into a folder of yours, or open the fork that is there. Returns a `Fork`.

    The fork works wherever a variant's name does. Without a GPU its real source runs, and never a model: CUDA C++ in
    an emulator, and Triton in its interpreter. A fork in the CuTe DSL only compiles there.

    Args:
        variant: A name from `topklab.variants()`. To open an existing fork, it may be left out.
        name: One word, which names the fork in traces, timings and reports. By default it is my_<variant>.
        folder: The fork's own folder. By default it is forks/<name> in the working directory.
    """
    if variant is not None:
        _check_variant(variant)
    if name is not None:
        _check_name(name)
    new_name = name or f"my_{variant}"
    if variant is None and name is None and folder is None:
        raise TypeError("give the variant to fork, or the name or the folder of an existing fork")
    where = Path(_DEFAULT_PARENT_FOLDER / new_name if folder is None else folder).expanduser().resolve()
    if not (where / FILE_NAME).exists():
        if variant is None:
            raise FileNotFoundError(f"there is no fork in {where}; give the variant to fork")
        _create(where, Record(new_name, variant, installed_source(lookup(variant))[1]))
    opened = Fork(where)
    if variant not in (None, opened.variant) or name not in (None, opened.name):
        raise FileExistsError(
            f"{where} already holds {opened.name!r}, a fork of {opened.variant}; choose another name or folder"
        )
    if opened._is_outdated:
        warnings.warn(
            f"the installed source of {opened.variant} has changed since {where} was forked from it, so the fork may "
            "not suit today's launches. Keep its diff(), call reset(), and make the edits again",
            stacklevel=2,
        )
    return opened


def _check_variant(variant: Any) -> None:
    if not isinstance(variant, str) or variant in pinned():
        raise TypeError("variant must be a name from topklab.variants(); to fork a fork, copy its files into a new one")
    lookup(variant)


def _check_name(name: Any) -> None:
    if not (isinstance(name, str) and NAME_PATTERN.fullmatch(name)):
        raise ValueError(f"a fork's name is one word of letters, digits and underscores, not {name!r}")
    if name in (*registry(), *_RESERVED_NAMES):
        raise ValueError(f"the name {name!r} is taken by a variant or another contestant; try 'my_{name}'")


def _create(folder: Path, record: Record) -> None:
    """The folder appears whole or not at all, so that runs which start together end up with one sound fork."""
    draft = folder.with_name(f".{folder.name}.{uuid.uuid4().hex}")
    try:
        _write_files(draft, record)
        try:
            if folder.is_dir() and not any(folder.iterdir()):
                # It may be someone's working directory, which would be lost if another folder took its place.
                _write_files(folder, record)
            else:
                draft.rename(folder)
        except OSError as error:
            if not (folder / FILE_NAME).exists():
                raise FileExistsError(
                    f"cannot make a fork in {folder} ({error.strerror}): it has no {FILE_NAME}, and is not an empty "
                    "folder. Give folder= a new one"
                ) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _write_files(folder: Path, record: Record) -> None:
    for name, text in (*record.originals.items(), (FILE_NAME, record.to_json())):
        with replacing(folder / name) as draft:
            draft.write_text(text, "utf-8")


def _write_in_its_style(path: Path, text: str) -> None:
    """Keep the file's byte order mark and line endings, or version control would show every line as changed."""
    raw = path.read_bytes()
    encoding = "utf-8-sig" if raw.startswith(codecs.BOM_UTF8) else "utf-8"
    with replacing(path.resolve()) as draft:
        draft.write_text(text, encoding, newline="\r\n" if b"\r\n" in raw else "\n")


def _occurrences(part: str, text: str) -> list[int]:
    """Where `part` starts in `text`, overlaps included."""
    starts = [text.find(part)]
    while starts[-1] >= 0:
        starts.append(text.find(part, starts[-1] + 1))
    return starts[:-1]


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
