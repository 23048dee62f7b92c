import numpy as np
import pytest

from ppl.errors import LimitError, ModelError
from ppl.syntax.bif import network_program, parse_network
from ppl.syntax.formatter import format_program

VARIABLES = """network "two words" { property note = "a; b"; }
variable a { type discrete [2] { TRUE, 0 }; property position = (1, 2); }
variable table { type discrete[3] { >=7.5, Up/Down "x y" }; } // a comment
variable c { /* another */ type discrete [ 2 ] { TRUE, 0 }; }
probability (a) { table 0.25, 0.75; }
probability (table) { table 0.333 0.333 /* rounded */ , 0.333; }
"""
FIRST_STATE = np.array([[0.1, 0.2, 0.3], [0.4, 0.4, 0.4]])


@pytest.mark.parametrize(
    "block",
    [
        """probability (c | a, table) {
            (0, "x y") .4, .6; (TRUE, Up/Down) .2, .8; (0, >=7.5) .4, .6;
            (TRUE, >=7.5) 1e-1, .9; (TRUE, "x y") .3, .7; (0, Up/Down) .4, .6; }""",
        """probability (c | a, table) {
            (TRUE, >=7.5) .1 .9; default .4 .6; (TRUE Up/Down) .2 .8; (TRUE, "x y") .3 .7; }""",
        'probability ("c" "a" "table") { table .1 .2 .3 .4 .4 .4 .9 .8 .7 .6 .6 .6; }',
    ],
)
def test_each_way_to_write_a_table(block):
    a, middle, c = parse_network(VARIABLES + block).nodes
    assert (a.states, middle.states) == (("TRUE", "0"), (">=7.5", "Up/Down", "x y"))
    assert c.parents == ("a", "table")
    np.testing.assert_allclose(middle.table, [1 / 3] * 3, rtol=1e-14)
    np.testing.assert_allclose(c.table, np.stack([FIRST_STATE, 1 - FIRST_STATE], -1), rtol=1e-14)


@pytest.mark.parametrize(
    ("block", "said"),
    [
        ("probability (c | a) { (TRUE) .5 .5; }", "no probabilities for a = 0"),
        ("probability (c) { }", "`c` has no probabilities"),
        ("probability (c | a) { (true) .5 .5; }", "did you mean `TRUE`"),
        ("probability (c | a) { (0) .5 .5; (0) .5 .5; }", "given twice"),
        ("probability (c | a) { (0, 0) .5 .5; }", "each of 1 parents, found 2"),
        ("probability (c | a) { table .1 .9 .2 .8; }", "sum to 1"),
        ("probability (c | b) { default .5 .5; }", "`b` is not a declared variable"),
        ("probability (c | c) { default .5 .5; }", "appears twice"),
        ("probability (c) { table .5 .4; }", "sum to 1, found 0.9"),
        ("probability (c) { table -.5 1.5; }", "between 0 and 1"),
        ("probability (c) { table 1; }", "expected 2 probabilities"),
        ("probability (c) { table .5.5; }", "expected a probability"),
        ("probability (c) { table .5 .5 }", "found `}`"),
        ("probability (c) { table .5 .5;", "found the end of the file"),
        ("probability (a) { table .5 .5; }", "two `probability` blocks"),
        ("variable a { type discrete [1] { x }; }", "declared twice"),
        ("variable d { type discrete [2] { x }; }", "expected 2 states"),
        ("variable d { type continuous; }", "expected `discrete`"),
    ],
)
def test_bad_files_get_placed_errors(block, said):
    with pytest.raises(ModelError) as caught:
        parse_network(VARIABLES + block, "net.bif")
    assert str(caught.value).startswith("net.bif:7:")
    assert said in str(caught.value)


def test_faults_of_the_whole_network():
    with pytest.raises(ModelError, match="no variables"):
        parse_network("")
    with pytest.raises(ModelError, match="`c` has no `probability` block"):
        parse_network(VARIABLES)
    cyclic = VARIABLES.replace("(a) { table", "(a | c) { default")
    with pytest.raises(ModelError, match="cycle: a -> c -> a"):
        parse_network(cyclic + "probability (c | a) { default .5 .5; }")


def test_a_default_row_cannot_fill_the_memory():
    names = [f"v{i}" for i in range(30)]
    text = "".join(f"variable {name} {{ type discrete [2] {{ a, b }}; }}" for name in names)
    with pytest.raises(LimitError):
        parse_network(text + f"probability ({' '.join(names)}) {{ default .5 .5; }}")


def test_lowering_shares_enums_and_avoids_the_networks_names():
    network = parse_network("""
        variable a { type discrete [2] { on, a_states }; }
        variable a_table { type discrete [2] { on, a_states }; }
        probability (a) { table .5 .5; }
        probability (a_table | a) { (on) 1 0; (a_states) .25 .75; }""")
    program, tables = network_program(network)
    assert format_program(program).splitlines() == [
        "enum a_states_ = {on, a_states}",
        "data a_table_[a_states_]",
        "data a_table_table[a_states_, a_states_]",
        "a: a_states_ ~ Categorical(a_table_)",
        "a_table: a_states_ ~ Categorical(a_table_table[a])",
    ]
    assert {name: table.tolist() for name, table in tables.items()} == {
        "a_table_": [0.5, 0.5],
        "a_table_table": [[1, 0], [0.25, 0.75]],
    }


def test_states_may_hold_spaces_or_be_separated_by_them():
    a, b = parse_network("""
        variable a { type discrete [ 2 ] { very low, above average }; }
        variable b { type discrete [ 2 ] { no yes }; }
        probability ( a ) { table 0.3, 0.7; }
        probability ( b | a ) { ( above average ) 0.25, 0.75; ( very low ) 0.5, 0.5; }
    """).nodes
    assert (a.states, b.states) == (("very low", "above average"), ("no", "yes"))
    assert b.table.tolist() == [[0.5, 0.5], [0.25, 0.75]]
