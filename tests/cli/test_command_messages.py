"""Common mistakes on the command line get the right answer or a message that helps."""

from pathlib import Path

import pytest
from small_files import (
    among_small_files,  # noqa: F401
)

from ppl.cli import main


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("run coin.ppl --data t.csv --where hit=1", 2, "write `==`"),
        ("run coin.ppl --data t.csv --where (hit)in[1,2]", 2, "x == 1 or x == 2"),
        ("run coin.ppl t.csv", 2, "--data FILE"),
        ("run t.csv", 2, "is a data file"),
        ("check fit.nc", 2, "load_posterior"),
        ("run fit.nc --data t.csv", 2, "is already fitted"),
        ("run coin.ppl --data t.csv --data u.csv", 2, "pass their folder"),
        ("run coin --out r.json", 2, "--json > r.json"),
        ("check empty.ppl", 2, "has no statement"),
        ("run scale.ppl --init negative.json", 2, "initial value -1 of `s`"),
        ("run scale.ppl --init long.json", 2, "has 1 element, but 2"),
        ("run scale.ppl --init text.json", 2, "initial value of `s`"),
        ("run coin --query bias,next_toss", 0, "next_toss  P(true)"),
        ("run coin.ppl --data t.csv --by s", 0, "mean ± sd\n"),
        ("run coin.ppl --data u.csv --data line.csv --by x", 2, "chooses nothing"),
        ("run coin.ppl --data t.csv --where ok==yes", 0, "Beta(3, 1)"),
        ("convert line.bug --data line.csv --set N=3", 0, "Normal("),
        ("run line.bug --data line.csv --set N=1", 0, "y (1 of 3 values)"),
        ("check line.bug --data line.csv --set N=1", 0, "no `~` covers 2 of the 3"),
    ],
)
def test_what_a_command_says(capsys, command, status, words):
    with pytest.raises(SystemExit) as ended:
        main(command.split())
    assert words in "".join(capsys.readouterr())
    assert ended.value.code == status


@pytest.mark.parametrize("option", ["--data", "--init", "--predict"])
def test_out_never_overwrites_an_input(capsys, option):
    with pytest.raises(SystemExit) as ended:
        main(["run", "coin.ppl", option, "u.csv", "--out", "u.csv"])
    assert ended.value.code == 2
    assert "would overwrite an input" in capsys.readouterr().err


def test_out_goes_with_init():
    Path("start.json").write_text('{"s": 1}')
    with pytest.raises(SystemExit) as ended:
        main(["run", "scale.ppl", "--init", "start.json", "--seed", "1", "--out", "fit.npz"])
    assert ended.value.code == 0
    assert Path("fit.npz").exists()
