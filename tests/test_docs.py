"""The examples in the README and the manual run, and their links lead somewhere.

Each page runs from top to bottom in an empty folder:

- a block whose first line is `# file: NAME` is saved under that name;
- a `ppl` block must parse;
- `python` blocks share one namespace;
- in a `console` block, each `$ ppl ...` line must exit 0, or N if it ends in `# exits N`.

Blocks in other languages, such as `sh` and `text`, are only shown.
"""

import re
import shlex
from pathlib import Path

import pytest

import ppl
from ppl.cli import main
from ppl.inference.methods import METHODS
from ppl.plan.strategies import RULES

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_command(line, capsys):
    program, *arguments = shlex.split(line, comments=True)
    assert program == "ppl", f"put other programs in an `sh` block: {line}"
    with pytest.raises(SystemExit) as ended:
        main(arguments)
    stated = re.search(r"# exits (\d+)$", line)
    printed = capsys.readouterr()
    assert ended.value.code == (int(stated[1]) if stated else 0), f"{line}\n{printed.err}"


def run_page(page, capsys):
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in FENCE.finditer(text):
        indent, language = block[1], block[2]
        body = re.sub(f"(?m)^{indent}", "", block[3])
        if named := re.match(r"# file: (\S+)\n", body):
            Path(named[1]).write_text(body[named.end() :], "utf-8")
        if language == "ppl":
            ppl.parse(body)
        elif language == "python":
            above = "\n" * text.count("\n", 0, block.start(3))  # so tracebacks show the page's line
            exec(compile(above + body, str(page), "exec"), namespace)
        elif language == "console":
            for line in re.findall(r"(?m)^\$ (.*)", body.replace("\\\n", " ")):
                run_command(line, capsys)


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if not re.match(r"\w+:", link):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield link


@each_page
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_page(page, capsys)


@each_page
def test_the_links_resolve(page):
    assert list(broken_links(page)) == []


@pytest.mark.parametrize(
    ("language", "body", "fault"),
    [
        ("ppl", "x ~ Normal(0,", ppl.Error),
        ("python", "1 / 0", ZeroDivisionError),
        ("console", "$ ppl run absent.ppl", AssertionError),
        ("console", "$ ppl run coin  # exits 3", AssertionError),
    ],
)
def test_a_wrong_example_is_noticed(language, body, fault, tmp_path, capsys):
    page = tmp_path / "page.md"
    page.write_text(f"```{language}\n{body}\n```\n")
    with pytest.raises(fault):
        run_page(page, capsys)


def test_a_wrong_link_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`\n[fine](#a-b) [lost](#c) [gone](other.md)\n")
    assert list(broken_links(page)) == ["#c", "other.md"]


def test_every_method_and_rule_has_a_row():
    rows = re.findall(r"(?m)^\| (.*?) \|", prose(DOCS / "methods.md"))
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == {*METHODS, *RULES}


def test_the_limits_name_source_files_that_exist():
    files = re.findall(r"`([\w/]+\.py)`", prose(DOCS / "limits.md"))
    assert files and [name for name in files if not (ROOT / "ppl" / name).exists()] == []
