"""Ways to get one number out of the engine by each of its two routes."""

import numpy as np

import ppl

ROUTES = ("folded", "compiled")


def inputs_text(inputs, route):
    """Declare inputs. To be compiled, each hides behind a random test that always holds."""
    if route == "folded":
        return "".join(f"data {name}\n" for name in inputs), dict(inputs)
    lines = [f"data {name}_0\n{name} = {name}_0 if chance < 100 else 1\n" for name in inputs]
    return "chance ~ Normal(0, 1)\n" + "".join(lines), {f"{k}_0": v for k, v in inputs.items()}


def values_of(program, names, route, **inputs):
    """The named variables of a program, worked out by NumPy or by native code."""
    header, data = inputs_text(inputs, route)
    drawn = ppl.parse(header + program).simulate(data, query=names, seed=1)
    return [np.asarray(drawn[name], float) for name in names]


def value_of(expression, route, **inputs):
    return values_of(f"result = {expression}", ["result"], route, **inputs)[0]


def assert_close(found, wanted, rtol=1e-11, atol=1e-12, note=""):
    assert np.shape(found) == np.shape(wanted), note
    np.testing.assert_allclose(found, np.asarray(wanted, float), rtol, atol, err_msg=note)


def assert_means(posterior, wanted, sigmas=5.0):
    """The run passed its diagnostics, and each mean is right within Monte Carlo error."""
    assert posterior.converged, posterior.warnings
    rows = posterior.to_dict()["variables"]
    for name, truth in wanted.items():
        row = rows[name]
        slack = sigmas * (row["mcse"] or 0) + 1e-6 * abs(truth) + (1e-3 if row["sd"] == 0 else 0)
        assert abs(row["mean"] - truth) <= slack + 1e-12, (name, truth, row, posterior.plan)
