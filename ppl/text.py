"""Files and bytes as text, however they were saved."""

from __future__ import annotations

import codecs
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ppl.errors import DataError

PIECE_BYTES = 2**18  # decoded at once, so that a large table is never held as both bytes and text


def decode(raw: bytes, name: str = "the file") -> str:
    """UTF-8, UTF-16 or Windows-1252 as text whose lines end in a line feed."""
    return "".join(decode_in_pieces(io.BytesIO(raw), name))


def decode_in_pieces(file: BinaryIO, name: str) -> Iterator[str]:
    """The same text, some whole lines at a time."""
    encodings = set()
    while raw := file.read(PIECE_BYTES):
        raw += file.read() if b"\0" in raw else file.readline()  # no byte ends a line of UTF-16
        if raw in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):  # the library garbles empty files
            return
        from bs4.dammit import UnicodeDammit

        # Any bytes are Latin-1, so listing it last keeps the library from guessing at others.
        decoded = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252", "iso-8859-1"])
        text = decoded.unicode_markup
        if not raw.isascii():
            encodings.add(decoded.original_encoding)
        if text is None or "\0" in text or "iso-8859-1" in encodings or len(encodings) > 1:
            raise DataError(
                f"{name} is not text in UTF-8, UTF-16 or Windows-1252",
                hint="save it as plain text, in UTF-8",
            )
        yield unify_newlines(text)


def unify_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        raw = Path(path).read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise DataError(f"cannot read {path}: {cause.lower()}") from None
    return decode(raw, str(path))
