"""One layout serves every table, in a terminal and on a web page."""

from ppl.results.text_table import WIDTH, TextTable


def test_keys_are_flush_left_and_figures_flush_right():
    table = TextTable(["", "mean"], [["日本", "1.5"], ["b", "-10.25"]])
    assert table.text().split("\n") == ["        mean", "日本     1.5", "b     -10.25"]


def test_columns_that_do_not_fit_go_on_below_under_the_same_keys():
    figure = "9" * (WIDTH // 2)
    table = TextTable(["id", "day", "a", "b"], [["s1", "mon", figure, figure]], key_columns=2)
    blocks = [block.split() for block in table.text().split("\n\n")]
    assert blocks == [["id", "day", title, "s1", "mon", figure] for title in "ab"]


def test_a_long_name_gets_a_line_to_itself():
    table = TextTable(["", "sd"], [["a_long_name", "1"], ["b", "2"]], max_name_width=3)
    assert table.text().split("\n") == ["     sd", "a_long_name", "      1", "b     2"]


def test_a_remark_takes_empty_cells_or_else_the_end_of_its_row():
    rows = [["a", "", "40"], ["b", "1.000", "50"]]
    table = TextTable(["", "mean", "ESS"], rows, remarks=["p=1", "form"])
    assert table.text().split("\n")[1:] == ["a  p=1     40", "b  1.000   50  form"]


def test_html_keeps_text_as_text():
    page = TextTable(["", "<i>"], [["<b>", "<u>"]], remarks=["<s>"]).html()
    assert all(f"&lt;{tag}&gt;" in page and f"<{tag}>" not in page for tag in "ibus")
