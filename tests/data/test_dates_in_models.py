"""A date counts days since 1970-01-01, and is never taken for another number."""

import pytest

import ppl
from ppl.errors import DataError, ModelError

DAYS = {"day": ["2024-03-10", "2024-03-11", "2024-03-12"]}
COUNT = "data day[N]\nm ~ Normal(sum(day > {}), 1)\n"


@pytest.mark.parametrize(
    "text",
    [
        *map(COUNT.format, ["2024-03-11", "2024-3-11", "11/03/2024", "2024/03/11", "2024-03"]),
        *map(COUNT.format, ["2024-10", "2024-12", "2024/03", "03/2024"]),
        COUNT.format("cut") + "cut = 2024-03-11",
        COUNT.format("cut") + "data cut = 2024-03-11",
        COUNT.format("since(0)") + "def since(d) = d - 2024-03-11",
        "data day[N]\nfor i in 1..N:\n  if day[i] > 2024-03-11: m[i] ~ Normal(0, 1)",
    ],
)
def test_a_date_in_a_model_is_no_arithmetic(text):
    with pytest.raises(ModelError, match="looks like a date"):
        ppl.parse(text).infer(DAYS)


@pytest.mark.parametrize(
    "text",
    [
        *map(
            COUNT.format, ["2024-3", "10/2024", "11/03/24", "2024", "202403", "20240311", "45362"]
        ),
        COUNT.format("cut") + "cut = 2024/10",
        COUNT.format("cut") + "data cut = 2024",
        "data day[N]\nfor i in 1..N:\n  t = day[i] - 2024\n  m[i] ~ Normal(t, 1)",
    ],
)
def test_a_number_beside_dates_must_count_days(text):
    with pytest.raises(ModelError, match=r"holds dates, and `.*` is not an ISO date"):
        ppl.parse(text).infer(DAYS)
    ppl.parse(text).infer({"day": [1, 2, 3]})


@pytest.mark.parametrize("start", [45361, 2024, 20240310])
def test_an_input_beside_dates_must_count_days(start):
    model = ppl.parse("data day[N], start\nm ~ Normal(max(day) - start, 1)")
    with pytest.raises(DataError, match=f"`start` holds numbers such as {start}"):
        model.infer(DAYS | {"start": start})
    assert model.infer(DAYS | {"start": 19792}).mean("m") == pytest.approx(2)
    assert model.infer(DAYS | {"start": 7}).mean("m") == pytest.approx(19787)


@pytest.mark.parametrize("other", ["2024", "2024-10", "45362", "serial"])
def test_where_compares_dates_only_with_days(other):
    rows = [{"day": day, "serial": 45362} for day in DAYS["day"]]
    with pytest.raises(ppl.Error, match="holds dates"):
        ppl.parse(COUNT.format(0)).infer(rows, where=f"day > {other}")


def test_the_hint_gives_what_works():
    for date in ("2024-03-11", '"2024-03-11"'):
        with pytest.raises(ModelError, match=r"write 19793.*--set cutoff=2024-03-11"):
            ppl.parse(COUNT.format(date)).infer(DAYS)
    fit = ppl.parse(COUNT.format("19793") + "x = 2024 - 03 - 11  # on 2024-03-11").infer(DAYS)
    assert fit.mean("m") == pytest.approx(1)
    with pytest.raises(ModelError, match="looks like a date"):
        fit.prob("m > 2024-03-11")
    supplied = ppl.parse(COUNT.format("cutoff") + "data cutoff")
    assert supplied.infer(DAYS, set={"cutoff": "2024-03-11"}).mean("m") == pytest.approx(1)


def test_a_date_that_is_a_label_is_quoted():
    text = COUNT.replace("day[N]", "day[N]: Day")
    with pytest.raises(ModelError, match='in quotes, as in "2024-03-11"'):
        ppl.parse(text.format("2024-03-11")).infer(DAYS)
    assert ppl.parse(text.format('"2024-03-11"')).infer(DAYS).mean("m") == pytest.approx(1)


def test_serial_numbers_do_not_stand_in_for_the_fitted_dates():
    model = ppl.parse("data day[N], y[N]\nb ~ Normal(0, 1)\ny ~ Normal(b * (day - min(day)), 1)")
    fit = model.infer(DAYS | {"y": [0, 1, 2]}, seed=1)
    with pytest.raises(DataError, match="serial numbers"):
        fit.predict({"day": [45365]})
    assert (fit.predict({"day": [19796]})["y"] == fit.predict({"day": ["2024-03-14"]})["y"]).all()
    serial = model.infer({"day": [45361, 45362, 45363], "y": [0, 1, 2]}, seed=1)
    with pytest.raises(DataError, match="serial numbers"):
        serial.predict({"day": ["2024-03-14"]})


def test_days_are_not_taken_for_years_if_only_their_median_could_be_one():
    model = ppl.parse("data day[N], born[N]\nm ~ Normal(mean(day - born), 1)")
    posterior = model.infer(DAYS | {"born": [-900, 2020, 9000]})
    assert posterior.mean("m") == pytest.approx(19793 - 10120 / 3)
