"""Likely slips, plate diagrams, reports and notebooks."""

import base64
import itertools
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import ppl
from ppl.api.loading import gallery
from ppl.workflow.diagram.placement import DiagramLayout

Y = {"y": [480.0, 510.0, 530.0, 495.0]}
SOUND = "data y[N]\nm ~ Normal(500, 100)\ns ~ HalfNormal(50)\ny ~ Normal(m, s)\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SOUND + "spare ~ Normal(0, 1)", "`spare` is never used"),
        (SOUND + "data k = 1", "input `k` is never used"),
        (SOUND + "for i in 1..N: r = y[i] - m", "`r` is never used"),
        (SOUND.replace("HalfNormal(", "Normal(0, "), "`s` can be negative"),
        (SOUND.replace("500, 100", "0, 1").replace("50", "1"), "far from the scale of `y`"),
        (SOUND.replace("100", "1e9"), "far from the scale of `y`"),
        (SOUND, None),
        (SOUND + "P ~ Wishart(3, eye(2))\nv ~ MvNormal([m, m], precision=P)", None),
        (SOUND + "w ~ Dirichlet([1, 1])\nquery w", None),
        ("data y[N]\nr ~ Gamma(2, 1)\ny ~ Poisson(r)", "far from the scale of `y`"),
        (SOUND + "next ~ Normal(m, s)\nratio = m / s", None),
        (SOUND.replace("HalfNormal(50)", "Truncated(Normal(0, 50), lower=0)"), None),
    ],
)
def test_slips(text, words):
    assert [words in warning for warning in ppl.parse(text).check(Y)] == [True] * bool(words)


def test_check_without_data_finds_what_it_can():
    text = "data y[N], g[N]: G\ns ~ Normal(0, 1)\na[G] ~ Normal(0, 1)\ny ~ Normal(a[g], s)\n"
    negative, unchecked = ppl.parse(text).check()
    assert "can be negative" in negative and "`y`, `g`" in unchecked
    with pytest.raises(ppl.Error, match="must be positive"):
        ppl.parse(SOUND.replace("100", "-1")).check()
    with pytest.raises(ppl.DataError, match="no value"):
        ppl.parse(SOUND).check({"x": 1})


@pytest.mark.parametrize("name", gallery())
def test_the_gallery_has_no_slips_and_its_diagrams_no_overlaps(name):
    model = ppl.example(name)
    assert model.check() == []
    graph = model.diagram().graph
    layout = DiagramLayout(graph, dict.fromkeys(graph, 1.0))
    for a, b in itertools.combinations(graph, 2):
        assert layout.row[a] != layout.row[b] or abs(layout.x[a] - layout.x[b]) >= 1
    for plate, node in itertools.product(layout.plates.inner.values(), graph):
        rows, (left, right) = [layout.row[n] for n in plate.nodes], layout.span(plate)
        inside = min(rows) <= layout.row[node] <= max(rows) and left < layout.x[node] < right
        assert inside == (node in plate.nodes)


def test_diagram_shows_plates_evidence_and_interventions():
    graph = ppl.parse(SOUND + "t ~ Normal(s, 1)").diagram(given={"m": 1}, do={"t": 0}).graph
    nodes = {n["label"]: (n["observed"], n["plates"]) for n in graph.nodes.values()}
    assert nodes == {"y": (True, ("N",)), "m": (True, ()), "s": (False, ()), "do t": (True, ())}
    label = graph.nodes(data="label")
    assert {(label[a], label[b]) for a, b in graph.edges} == {("m", "y"), ("s", "y")}


AWKWARD = '<script>"$x$&lt;'
AWKWARD_MODEL = f"`{AWKWARD}` ~ Normal(0, 1)\ndata y = 1\ny ~ Normal(`{AWKWARD}`, 1)"


def svg_texts(text):
    return {item.text for item in ElementTree.fromstring(text).findall(".//{*}text")}


def test_names_stay_text_in_reports_notebooks_and_mermaid(tmp_path):
    model = ppl.parse(AWKWARD_MODEL)
    report = model.infer(seed=1).save(tmp_path / "report.html").read_text("utf-8")
    for page in (report, model._repr_html_()):
        picture = re.search(r'alt="Plate diagram" src="[^,]*,([^"]*)"', page)[1]
        assert "<script>" not in page and svg_texts(base64.b64decode(picture)) == {AWKWARD, "y"}
    assert "Not drawn" not in report
    assert '(("#60;script#62;#34;#36;x#36;#38;lt#59;"))' in model.diagram().to_mermaid()


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_reads_the_dot_text():
    dot = ppl.parse(AWKWARD_MODEL + "\nz[1..2, 1..3] ~ Normal(0, 1)").diagram().to_dot()
    drawn = subprocess.run(["dot", "-Tsvg"], input=dot, capture_output=True, text=True, check=True)
    assert svg_texts(drawn.stdout) == {AWKWARD, "y", "z", "2", "3"}


def test_cell_magic(tmp_path):
    pytest.importorskip("IPython")
    cells = [
        "%load_ext ppl",
        "%%ppl m\np ~ Beta(1, 3)",
        "print(m.infer().mean('p'))",
        "%%ppl\nx ~ q",
    ]
    script = (
        "from IPython import InteractiveShell\nshell = InteractiveShell.instance()\n"
        f"for cell in {cells!r}: shell.run_cell(cell)"
    )
    environment = {**os.environ, "IPYTHONDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment)
    assert b"0.25" in done.stdout and b"model:1:5: error" in done.stdout
    assert b"Traceback" not in done.stdout + done.stderr
