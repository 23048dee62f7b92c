"""Small models and tables, and a fixture that runs a test in a folder that holds them."""

from pathlib import Path

import pytest

COIN = "data hit[N]\np ~ Beta(1, 1)\nhit ~ Bernoulli(p)\n"
WEIGHTED = "data hit[N], w[K]\np ~ Beta(sum(w), 1)\nhit ~ Bernoulli(p)\n"
GROUPS = "data y[N], g[N]: G\nfor c in G: a[c] ~ Normal(0, 1)\ny ~ Normal(a[g], 1)\n"
FILES = {
    "coin.ppl": COIN,
    "empty.ppl": "",
    "scale.ppl": "data y = 1\ns ~ HalfNormal(1)\ny ~ Normal(0, s)\n",
    "line.bug": "model { for (i in 1:N) { y[i] ~ dnorm(b * x[i], 1) } b ~ dnorm(0, 1) }",
    "line.csv": "x,y\n1,1\n2,2\n3,3\n",
    "t.csv": "hit,s,ok\n1,a,yes\n0,b,no\n1,b,yes\n",
    "u.csv": "hit\n0\n0\n",
    "negative.json": '{"s": -1}',
    "long.json": '{"s": [1, 2]}',
    "text.json": '{"s": "x"}',
}


@pytest.fixture(autouse=True)
def among_small_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
