"""Files and bytes as text, however they were saved."""

from __future__ import annotations

import codecs
import os
from pathlib import Path

from ppl.errors import DataError


def decode(raw: bytes, name: str = "the file") -> str:
    """UTF-8, UTF-16 or Windows-1252 as text whose lines end in a line feed."""
    if raw in (b"", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):  # the library garbles empty files
        return ""
    from bs4.dammit import UnicodeDammit

    # Any bytes are Latin-1, so listing it last keeps the library from guessing at other encodings.
    decoded = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252", "iso-8859-1"])
    text = decoded.unicode_markup
    if text is None or "\0" in text or decoded.original_encoding == "iso-8859-1":
        raise DataError(
            f"{name} is not text in UTF-8, UTF-16 or Windows-1252",
            hint="save it as plain text, in UTF-8",
        )
    return unify_newlines(text)


def unify_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        raw = Path(path).read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise DataError(f"cannot read {path}: {cause.lower()}") from None
    return decode(raw, str(path))
