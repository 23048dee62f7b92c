"""A corrupt or unwritable cache of machine code costs nothing but time."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fresh_process import python

SMALL_FIT = """
import ppl
print(ppl.parse("x ~ Cauchy(0, 1)\\ny = x * x").simulate(n=3, seed=1)["y"].tolist())
"""


def test_a_corrupt_cache_is_rebuilt_by_rival_processes(tmp_path):
    folder = str(tmp_path / "cache")
    wanted = python(SMALL_FIT, PPL_CACHE=folder)
    entries = list(Path(folder).iterdir())
    assert entries
    for k, entry in enumerate(entries):
        stored = entry.read_bytes()
        entry.write_bytes(stored[: len(stored) // 2] if k % 2 else stored[:99] + stored[:98:-1])
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: python(SMALL_FIT, PPL_CACHE=folder), "ab")) == [wanted] * 2
    assert sorted(Path(folder).iterdir()) == sorted(entries)
    assert python(SMALL_FIT, PPL_CACHE=folder) == wanted


def test_an_unwritable_cache_still_gives_the_answer(tmp_path):
    (tmp_path / "file").write_text("")  # unlike a permission, this stops a superuser too
    assert python(SMALL_FIT, PPL_CACHE=str(tmp_path / "file" / "cache")) == python(SMALL_FIT)
