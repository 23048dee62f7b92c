"""Faults that are the user's to mend: each has a place, a cause and, where one helps, a hint."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field  # noqa: TID251 (spans are many, and need slots)

MAX_EXCERPT_WIDTH = 120  # characters of a source line that a message shows
MIN_SIMILARITY = 0.6  # of a spelling worth suggesting, as difflib measures it


@dataclass(frozen=True, slots=True)
class Source:
    """A text that spans point into: a file, or an option such as `--condition`."""

    name: str
    text: str = field(repr=False)
    asked: bool = False  # is it an option or a question to a result, and no part of a model?


@dataclass(frozen=True, slots=True)
class Span:
    """The characters source.text[start:end]."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    @property
    def text(self) -> str:
        return " ".join(self.source.text[self.start : self.end].split())

    def excerpt(self) -> list[str]:
        """The span's first line, and carets beneath it."""
        column = self.column - 1
        line = self.source.text[self.start - column :].partition("\n")[0].replace("\t", " ")
        skipped = max(0, column - MAX_EXCERPT_WIDTH // 2) if len(line) > MAX_EXCERPT_WIDTH else 0
        line = line[skipped : skipped + MAX_EXCERPT_WIDTH]
        column -= skipped
        carets = "^" * max(1, min(self.end - self.start, len(line) - column))
        number = str(self.line)
        return [f"{number} | {line}", f"{' ' * len(number)} | {' ' * column}{carets}"]


def describe(
    severity: str,
    message: str,
    span: Span | None = None,
    notes: Sequence[str] = (),
    hint: str | None = None,
) -> str:
    """The one layout of errors and warnings."""
    lines = [_headline(severity, message, span)]
    if span:
        lines += span.excerpt()
    lines += notes
    if hint:
        lines.append(f"hint: {hint}")
    return "\n  ".join(lines)


def _headline(severity: str, message: str, span: Span | None) -> str:
    place = f"{span.source.name}:{span.line}:{span.column}: " if span else ""
    return f"{place}{severity}: {message}"


@dataclass(frozen=True)
class SourceWarning:
    """A warning about a place in a model, which may be shown in full or in one line."""

    message: str
    span: Span
    hint: str

    @property
    def headline(self) -> str:
        return _headline("warning", self.message, self.span)

    def __str__(self) -> str:
        return describe("warning", self.message, self.span, hint=self.hint)


class Error(Exception):
    """Any fault that ppl reports. `str(error)` is what the command line prints."""

    def __init__(
        self,
        message: str,
        span: Span | None = None,
        notes: Sequence[str] = (),
        hint: str | None = None,
    ) -> None:
        super().__init__(message, span, tuple(notes), hint)
        self.message = message
        self.span = span
        self.notes = tuple(notes)
        self.hint = hint
        self.others: list[Error] = []

    def __str__(self) -> str:
        first = describe("error", self.message, self.span, self.notes, self.hint)
        return "\n".join([first, *map(str, self.others)])


class ModelError(Error):
    """The model is ill-formed: syntax, names, shapes, indices or parameters."""


class DataError(Error):
    """The data cannot be read, or do not fit the model."""


class UsageError(Error):
    """The call is wrong: an unknown option value, or a method that cannot serve the model."""


class InferenceError(Error):
    """The model has no posterior to give, as when the evidence is impossible."""


class LimitError(Error):
    """The job is past one of ppl's stated limits."""


def raise_together(errors: Sequence[Error], most: int = 10) -> None:
    """Raise independent faults as one, in the order of their places."""
    distinct = list({str(error): error for error in errors}.values())
    if distinct:
        first, *others = sorted(distinct, key=lambda e: e.span.start if e.span else -1)[:most]
        first.others += others
        raise first


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def suggestion(word: str, known: Iterable[str]) -> str | None:
    """A hint naming the nearest spelling, if any is near."""
    spellings = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), spellings, n=1, cutoff=MIN_SIMILARITY)
    return f"did you mean `{spellings[close[0]]}`?" if close else None
