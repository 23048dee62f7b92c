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
# Tried in turn, unless a byte-order mark decides. Any bytes are Latin-1, so ending with it keeps
# the library from guessing at other encodings: reaching it means that none of ours fits.
NONE_FITS = "iso-8859-1"
ENCODINGS = ("utf-8", "windows-1252", NONE_FITS)


def decode(raw: bytes, name: str = "the file") -> str:
    """UTF-8, UTF-16 or Windows-1252 as text whose lines end in a line feed."""
    return "".join(decode_in_pieces(io.BytesIO(raw), name))


def decode_in_pieces(file: BinaryIO, name: str) -> Iterator[str]:
    """The same text, some whole lines at a time. All must have one encoding."""
    from bs4.dammit import UnicodeDammit

    encodings = set()
    for raw in _whole_lines(file):
        decoded = UnicodeDammit(raw, user_encodings=ENCODINGS)
        text = decoded.unicode_markup
        if not raw.isascii():
            encodings.add(decoded.original_encoding)
        if text is None or "\0" in text or NONE_FITS in encodings or len(encodings) > 1:
            raise DataError(
                f"{name} is not text in UTF-8, UTF-16 or Windows-1252",
                hint="save it as plain text, in UTF-8",
            )
        yield unify_newlines(text)


def _whole_lines(file: BinaryIO) -> Iterator[bytes]:
    """Pieces that cut no character and no line. No one byte ends a line of UTF-16, so it is one."""
    while (raw := file.read(PIECE_BYTES)) not in (b"", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        yield raw + (file.read() if b"\0" in raw else file.readline())


def unify_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        raw = Path(path).read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise DataError(f"cannot read {path}: {cause.lower()}") from None
    return decode(raw, str(path))
