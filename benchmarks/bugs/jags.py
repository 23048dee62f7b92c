"""Running the `jags` program: four chains, in two processes."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

PROCESSES, CHAINS_EACH = 2, 2
ADAPTATION, BURN_IN = 500, 500


def r_dump(values: Mapping[str, Any]) -> str:
    lines = []
    for name, value in values.items():
        array = np.asarray(value, float)
        numbers = ", ".join("NA" if np.isnan(x) else f"{x:.10g}" for x in array.ravel("F"))
        text = f"c({numbers})" if array.ndim else numbers
        if array.ndim > 1:
            text = f"structure({text}, .Dim = c({', '.join(map(str, array.shape))}))"
        lines.append(f'"{name}" <- {text}\n')
    return "".join(lines)


def run_jags(
    model: Path,
    data: Path,
    monitored: Sequence[str],
    draws: int,
    seed: int,
    starts: Mapping[str, Any],
    glm: bool,
) -> tuple[dict[str, np.ndarray], float]:
    """Draws (chain, draw) of each scalar, and the seconds of adaptation, burn-in and sampling."""

    def one_process(number: int) -> tuple[dict[str, np.ndarray], float]:
        folder = data.parent / f"process{number}"
        folder.mkdir()
        script = ["load glm"] * glm + [f'model in "{model}"', f'data in "{data}"']
        script.append(f"compile, nchains({CHAINS_EACH})")
        for chain in range(1, CHAINS_EACH + 1):
            own = r_dump({**starts, ".RNG.seed": (seed * PROCESSES + number) * CHAINS_EACH + chain})
            (folder / f"{chain}.R").write_text(own + '".RNG.name" <- "base::Mersenne-Twister"\n')
            script.append(f'parameters in "{chain}.R", chain({chain})')
        # Two small files mark the time, which leaves out compiling and writing the draws.
        script += ["initialize", 'samplers to "begun"', f"adapt {ADAPTATION}", f"update {BURN_IN}"]
        script += [f"monitor {name}" for name in monitored]
        script += [f"update {draws}", 'samplers to "ended"', "coda *"]
        (folder / "script").write_text("\n".join(script) + "\n")
        done = subprocess.run(["jags", "script"], cwd=folder, capture_output=True, text=True)
        if not (folder / "CODAindex.txt").exists():
            raise RuntimeError(f"jags failed on {model.name}:\n{done.stdout}{done.stderr}")
        begun, ended = ((folder / name).stat().st_mtime for name in ("begun", "ended"))
        return _read_coda(folder), ended - begun

    with ThreadPoolExecutor(PROCESSES) as pool:
        parts, seconds = zip(*pool.map(one_process, range(PROCESSES)))
    return {name: np.vstack([part[name] for part in parts]) for name in parts[0]}, max(seconds)


def _read_coda(folder: Path) -> dict[str, np.ndarray]:
    chains = np.array([np.loadtxt(f, usecols=1) for f in sorted(folder.glob("CODAchain*.txt"))])
    rows = (line.split() for line in (folder / "CODAindex.txt").read_text().splitlines())
    return {name: chains[:, int(first) - 1 : int(last)] for name, first, last in rows}
