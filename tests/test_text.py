import pytest

from ppl import text as module
from ppl.data import gather
from ppl.errors import Error
from ppl.text import decode, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["", "x", "é", "× 2", "café,Müller\n1,2\n", "# “naïve” – 5 €"])
def test_each_encoding_gives_the_text_back(text, encoding):
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize("text", ["μ", "σ² ~ θ̂", "名前 ≤ 1"])
def test_letters_beyond_latin(text):
    assert decode(text.encode()) == text
    assert decode(("\ufeff" + text).encode("utf-16-be")) == text


def test_an_accent_late_in_a_file_decides_its_encoding():
    text = "1,2\n" * 100_000 + "é"
    assert decode(text.encode("cp1252")) == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("size", [4, 7, 16, 1000])
def test_a_table_reads_alike_wherever_its_pieces_end(tmp_path, monkeypatch, encoding, size):
    monkeypatch.setattr(module, "PIECE_BYTES", size)
    text = '```csv\r\nwho,y\r\n"a\r\nb",1\r\nZoé,2\r\nc,3\r\nRené,4\r\n```' + "\r\n" * 20
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    table = gather(tmp_path / "t.csv")
    assert table.find("who").cells.tolist() == ["a\nb", "Zoé", "c", "René"]
    assert table.find("y").numbers().tolist() == [1, 2, 3, 4]


def test_a_long_file_has_one_encoding():
    text = "é\n" + "1,2\n" * 100_000
    with pytest.raises(Error, match="UTF-8"):
        decode(text.encode() + text.encode("cp1252"))


def test_another_encoding_is_refused_and_not_guessed():
    with pytest.raises(Error, match="UTF-8"):
        decode("Müller".encode("cp850"))


def test_line_ends_become_line_feeds(tmp_path):
    path = tmp_path / "model.ppl"
    path.write_bytes(b"a\r\nb\rc\n")
    assert read_text(path) == "a\nb\nc\n"


def test_what_is_not_a_text_file_is_refused_by_name(tmp_path):
    binary = tmp_path / "picture.png"
    binary.write_bytes(bytes(range(256)) * 4)
    for path in (binary, tmp_path, tmp_path / "absent.ppl"):
        with pytest.raises(Error) as caught:
            read_text(path)
        assert str(path) in str(caught.value)
