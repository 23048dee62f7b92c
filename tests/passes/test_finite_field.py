from fractions import Fraction

import numpy as np

from ppl.passes.finite_field import PRIME, hashed, residues


def test_a_residue_is_that_of_the_exact_fraction():
    numbers = [0, 1, -1, 0.5, -3.75, 2.0**-1074, 2.0**1023, 1e12]
    fractions = map(Fraction, numbers)
    wanted = [x.numerator * pow(x.denominator, -1, PRIME) % PRIME for x in fractions]
    assert residues(np.array(numbers)).tolist() == wanted


def test_only_rounding_is_forgiven():
    assert residues(1 / 3) == residues(1 - 2 / 3)
    distinct = np.array([0, 1e-300, 1, 1 + 1e-13, 2.0**31, np.inf, -np.inf, np.nan])
    assert len(set(residues(distinct))) == len(distinct)


def test_a_hash_tells_names_and_the_order_of_arguments_apart():
    a, b = np.array([1]), np.array([2])
    assert len({int(h[0]) for h in (hashed("f", a, b), hashed("f", b, a), hashed("g", a, b))}) == 3
