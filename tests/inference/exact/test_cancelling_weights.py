"""Linear functions of Gaussians whose weights cancel."""

from oracle.generator import case_of


def test_a_linear_function_whose_weights_cancel_is_a_constant():
    answer = case_of("x ~ Normal(1, 1)\nd = x - x + 2").model.infer(query="d")
    assert (answer.mean("d"), answer.sd("d")) == (2, 0)
