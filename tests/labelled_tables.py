"""Small models and tables for the tests of labels and joins."""

import pandas as pd
import polars as pl
import xarray as xr

import ppl

AGES = "data subject[N]: Subject, y[N], age[Subject]\ny ~ Normal(age[subject], 1)\n"
MEANS = "data s[N]: S, y[N]\nfor k in S: m[k] ~ Normal(0, 1e6)\ny ~ Normal(m[s], 1)\n"
TRIALS = {"subject": ["s2", "s10", "s1", "s2"], "y": [1, 2, 3, 4]}
NUMERALS = {"s": [2, 3, 5], "y": [10, 20, 30]}


def saved(name, text):
    with open(name, "w", encoding="utf-8") as file:
        file.write(text)
    return name


def bound(text, data, name, **options):
    """An input's values, by element."""
    stored = ppl.parse(text).problem(data, **options).bind().variable(name, None)
    return {stored.element_name(k): x for k, x in enumerate(stored.known.tolist())}


PEOPLE = {
    "csv": lambda: saved("p.csv", "subject,age\ns1,21\ns2,22\ns10,30\n"),
    "another name": lambda: saved("p.csv", "age,town,id\n21,x,s1\n22,x,s2\n30,y,s10\n"),
    "another case": lambda: saved("p.csv", "Subject,Age\ns1,21\ns2,22\ns10,30\n"),
    "more people": lambda: saved("p.csv", "id,age\ns7,?\ns1,21\ns2,22\ns10,30\n"),
    "row names": lambda: saved("p.csv", '"","age"\n"s1",21\n"s2",22\n"s10",30\n'),
    "named vector": lambda: saved("p.R", "age <- c(s1 = 21, s2 = 22, s10 = 30)"),
    "names attribute": lambda: saved(
        "p.R", 'age <- structure(c(21, 22, 30), .Names = c("s1", "s2", "s10"))'
    ),
    "R frame": lambda: saved(
        "p.R",
        'p <- structure(list(id = c("s1", "s2", "s10"), age = c(21, 22, 30)), '
        'class = "data.frame", row.names = c(NA, -3L))',
    ),
    "series": lambda: {"age": pd.Series([21, 22, 30], ["s1", "s2", "s10"])},
    "index": lambda: pd.DataFrame({"age": [21, 22, 30]}, ["s1", "s2", "s10"]),
    "polars": lambda: pl.DataFrame({"subject": ["s1", "s2", "s10"], "age": [21, 22, 30]}),
    "xarray": lambda: {"age": xr.DataArray([21, 22, 30], {"id": ["s1", "s2", "s10"]})},
    "plain list": lambda: {"age": [21, 30, 22]},
    "series with no index": lambda: {"age": pd.Series([21, 30, 22])},
}
NUMBERED = {"subject": [1, 2, 3], "y": [1, 2, 3]}
