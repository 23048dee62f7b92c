"""A private folder for what is slow to build. Losing an entry costs time and nothing else."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import os
import re
import stat
from pathlib import Path

MAX_BYTES = 500_000_000
BYTES_PER_TRIM = 5_000_000  # written, on average: listing a full folder costs thousands of writes
CHECKSUM_BYTES = 32

# PPL_CACHE may name a folder that holds other files, and trimming must leave those alone.
SUFFIX = ".ppl-cache"


def folder() -> Path:
    """PPL_CACHE or the user's cache folder; a temporary one if that is unusable or not private."""
    if not (wanted := os.environ.get("PPL_CACHE")):
        import platformdirs

        wanted = platformdirs.user_cache_dir("ppl", appauthor=False)
    path = Path(os.path.expanduser(wanted))
    with contextlib.suppress(OSError):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _make_private(path) and os.access(path, os.R_OK | os.W_OK | os.X_OK):
            return path
    return _temporary_folder()


def read(name: str) -> bytes | None:
    """What was written under this name, or None if it is absent or damaged."""
    try:
        path = _entry(name)
        stored = path.read_bytes()
    except OSError:
        return None
    checksum = stored[:CHECKSUM_BYTES]
    data = stored[CHECKSUM_BYTES:]
    if checksum != _checksum(name, data):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # an entry in use counts as new
    return data


def write(name: str, data: bytes) -> None:
    """Store an entry whole or not at all."""
    with contextlib.suppress(OSError):
        path = _entry(name)
        nonce = os.urandom(8)
        draft = path.with_name(f"draft-{nonce.hex()}{SUFFIX}")
        try:
            draft.write_bytes(_checksum(name, data) + data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        if int.from_bytes(nonce) % BYTES_PER_TRIM < len(data):
            _trim(path.parent)


def _make_private(path: Path) -> bool:
    """Entries are executed, so a folder that another user could have written to is refused."""
    if not hasattr(os, "getuid"):  # Windows keeps a profile private by access lists
        return True
    status = path.stat()
    if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return False
    if status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        path.chmod(status.st_mode & stat.S_IRWXU)
    return True


@functools.cache
def _temporary_folder() -> Path:
    import shutil
    import tempfile

    path = tempfile.mkdtemp(prefix="ppl-")
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return Path(path)


def _entry(name: str) -> Path:
    return folder() / (re.sub(r"[^\w.-]", "_", name) + SUFFIX)


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + b"\0" + data).digest()


def _trim(directory: Path) -> None:
    """Drop the entries longest unused until the rest fit."""
    entries = []
    for path in directory.glob(f"*{SUFFIX}"):
        with contextlib.suppress(FileNotFoundError):  # another process got there first
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)
