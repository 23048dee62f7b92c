"""Files of format 1 open whole.

ppl 0.1.0 (commit 38efb84) wrote those in format_1/. No later version may write them again:

    ppl run sampled.ppl --seed 1 --chains 2 --draws 30 --out sampled.nc --json > sampled.json
    ppl run exact.ppl --seed 1 --draws 20 --out exact.nc --json > exact.json
"""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import ppl

FOLDER = Path(__file__).parent / "format_1"


@pytest.mark.parametrize("name", ["sampled", "exact"])
def test_a_released_file_gives_the_figures_that_the_release_printed(tmp_path, name):
    printed = json.loads((FOLDER / f"{name}.json").read_text())
    loaded = ppl.load_posterior(FOLDER / f"{name}.nc")
    saved_again = ppl.load_posterior(loaded.save(tmp_path / "again.nc"))
    for post in (loaded, saved_again):
        figures = post.to_dict()
        assert figures | {"variables": None} == printed | {"variables": None}
        assert list(figures["variables"]) == list(printed["variables"])
        for element, entry in figures["variables"].items():
            assert entry.keys() == printed["variables"][element].keys()
            for key, value in entry.items():
                assert value == pytest.approx(printed["variables"][element][key])
        assert post.model_text == (FOLDER / f"{name}.ppl").read_text()
        assert "plan:" in str(post)


def test_a_released_file_answers_what_needs_no_model():
    post = ppl.load_posterior(FOLDER / "sampled.nc")
    figures = post.summary("mu[clear]", interval=0.5)["mu[clear]"]
    assert figures["upper"] == pytest.approx(np.quantile(post["mu[clear]"], 0.75))
    with pytest.raises(ppl.UsageError, match="files of format 1"):
        post.prob("sigma > 1")


def test_a_released_file_keeps_its_draws_data_and_log_likelihood():
    post = ppl.load_posterior(FOLDER / "sampled.nc")
    assert post["mu"].shape == (2, 30, 2)
    assert post["wet"].dtype == post.sampler_stats["diverging"].dtype == bool
    assert set(post.to_frame()["sky"]) <= {"clear", "cloudy"}
    _, y = post.observed["y"]
    assert y.tolist() == [0.3, 1.9, -0.4, 2.2]

    location = np.where(post["sky"] == 1, post["mu[clear]"], post["mu[cloudy]"])
    wanted = stats.t.logpdf(y, 5, location[..., None], post["sigma"][..., None])
    assert post.log_likelihood()["y"] == pytest.approx(wanted)
    assert post.loo().elpd == pytest.approx(-8.160433439386452)  # as 0.1.0 gives it
