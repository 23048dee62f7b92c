"""Fresh processes of ppl and of the peers, with their caches in a known state."""

import compileall
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import ppl

import workloads

HERE = Path(__file__).resolve().parent
UNCONVERGED = 3  # ppl's exit status for an answer that failed its diagnostics
PEER_LIMITS = dict(diffusion=1200)  # seconds, where a peer needs more than the usual 150


class Failed(Exception):
    """A measurement that gave no figure. Its text goes into the table."""


class Skipped(Exception):
    """A row that cannot be measured here. It keeps what it had."""


@dataclass
class Finished:
    status: int
    seconds: float
    megabytes: float
    output: str

    @property
    def json(self):
        return json.loads(self.output)


def peer_prefix(peer):
    return Path(os.environ.get("PEERS_HOME", "")).resolve() / ("stan" if peer == "stan" else "py")


def installed(peer):
    if peer == "jags":
        return shutil.which("jags") is not None
    package = "cmdstanpy" if peer == "stan" else peer
    found = peer_prefix(peer).glob(f"lib/python*/site-packages/{package}")
    return "PEERS_HOME" in os.environ and any(found)


class Bench:
    def __init__(self, options):
        self.options = options
        self.scratch = None  # a folder that lasts for one row
        self.seed, self.scale, self.draws = options.seed, options.scale, options.draws
        self.versions = set()  # of the peers that the present row has used
        self.warmed = set()

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def workload(self, name, scale=1, **options):
        return workloads.write(name, self.folder(), self.seed, scale * self.scale, **options)

    def run(self, command, limit=None, **variables):
        """Run a command in its own process group, which is ended after `limit` seconds."""
        folder, limit = self.folder(), self.options.limit or limit or 90
        env = os.environ | dict(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", TMPDIR=folder)
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        watched = [sys.executable, "-IS", HERE / "stopwatch.py", folder / "report", *command]
        with subprocess.Popen(
            list(map(str, watched)),
            env=env | variables,
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        ) as child:
            try:
                output, errors = child.communicate(timeout=limit)
            except subprocess.TimeoutExpired:
                raise Failed(f"over {limit:g} s") from None
            finally:
                if child.returncode is None:
                    os.killpg(child.pid, signal.SIGKILL)
        status, seconds, megabytes = map(float, (folder / "report").read_text().split())
        if status not in (0, UNCONVERGED):
            print(re.sub(r"(?m)^", "    ", "\n".join(errors.splitlines()[-6:])), file=sys.stderr)
            raise Failed(f"failed with status {status:g}")
        return Finished(int(status), seconds, megabytes, output)

    @cached_property
    def primed_cache(self):
        """A cache with ppl's routines and parser tables, which has seen no model that is timed."""
        compileall.compile_dir(Path(ppl.__file__).parent, quiet=2)
        cache = self.options.work / "ppl-cache"
        self.run([sys.executable, HERE / "probes.py", "prime", "{}"], 300, PPL_CACHE=cache)
        return cache

    def fresh_cache(self):
        return shutil.copytree(self.primed_cache, self.folder() / "cache")

    def ppl(self, *arguments, cache=None, limit=None):
        """The command line. Unless a cache is given, the model is compiled afresh."""
        command = [Path(sys.executable).with_name("ppl"), *arguments]
        return self.run(command, limit, PPL_CACHE=cache or self.fresh_cache())

    def typical(self, *arguments, times=3):
        """The run of median length."""
        runs = [self.ppl(*arguments) for _ in range(times)]
        return sorted(runs, key=lambda run: run.seconds)[times // 2]

    def probe(self, probe, limit=None, **arguments):
        """What a function of probes.py returns, in a process of its own."""
        command = [sys.executable, HERE / "probes.py", probe, json.dumps(arguments, default=str)]
        run = self.run(command, limit, PPL_CACHE=self.fresh_cache())
        return run.json | dict(megabytes=run.megabytes)

    def peer(self, peer, name, path, draws=0):
        """The result of peers/with_PEER.py, with its whole time and the file of its draws."""
        variables = {}
        if peer == "stan":
            prefix = peer_prefix(peer)
            variables = dict(CMDSTAN=prefix / "bin" / "cmdstan", CONDA_PREFIX=prefix)
            variables["PATH"] = f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"
        if peer == "nutpie":
            cache = shutil.copytree(self.primed_pytensor, self.folder() / "pytensor")
            variables = dict(PYTENSOR_FLAGS=f"base_compiledir={cache}")
        if peer in ("numpyro", "nutpie") and peer not in self.warmed:
            self.run([peer_prefix(peer) / "bin" / "python", "-c", f"import {peer}"], **variables)
            self.warmed.add(peer)
        return self._peer(peer, name, path, draws, variables)

    @cached_property
    def primed_pytensor(self):
        """PyTensor's cache after one unrelated model."""
        cache = self.options.work / "pytensor"
        if not (cache / "primed").exists():
            self._peer("nutpie", "prime", "", 20, dict(PYTENSOR_FLAGS=f"base_compiledir={cache}"))
            (cache / "primed").touch()
        return cache

    def _peer(self, peer, name, path, draws, variables):
        folder = self.folder()
        python = sys.executable if peer == "jags" else peer_prefix(peer) / "bin" / "python"
        spec = dict(name=name, path=str(path), scratch=str(folder), draws=draws, seed=self.seed)
        spec["monitor"] = workloads.MONITOR.get(name, [])
        script = HERE / "peers" / f"with_{peer}.py"
        run = self.run([python, script, json.dumps(spec)], PEER_LIMITS.get(name, 150), **variables)
        result = json.loads((folder / "result.json").read_text())
        self.versions.add(result["version"])
        return result | dict(
            process_s=run.seconds, megabytes=run.megabytes, draws=folder / "draws.npz"
        )
