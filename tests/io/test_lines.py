import pytest

from melfeed.errors import DataError, OptionError
from melfeed.io.lines import read_lines, read_pairs, read_text


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "text").write_bytes(data if isinstance(data, bytes) else data.encode())
        return tmp_path / "text"

    return save


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_marks_endings_and_blank_lines_change_nothing(saved, mark, ending):
    path = saved(f"{mark}a\tone  two \n \n{mark}b x\u2028y\x85z\x0cw\nc".replace("\n", ending))
    assert read_lines(path) == [(1, "a\tone  two"), (3, "b x\u2028y\x85z\x0cw"), (4, "c")]
    assert read_pairs(path) == {"a": "one  two", "b": "x\u2028y\x85z\x0cw", "c": ""}


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 3), ("utf-16", 1), ("utf-16-le", 1)])
def test_another_encoding_must_be_named(saved, encoding, line):
    text = "a\r\n\r\nb café" if encoding == "cp1252" else "a\r\n\r\nb cafe"
    path = saved(text.encode(encoding))
    with pytest.raises(DataError, match=rf"text, line {line}: .*encoding="):
        read_text(path)
    assert read_text(path, encoding=encoding) == text.replace("\r", "")


def test_a_duplicate_id_names_both_lines(saved):
    with pytest.raises(DataError, match=r"text, line 4: id 'a' is also on line 2"):
        read_pairs(saved("ab 1\na 2\n\na 3\n"))


def test_unreadable_files_and_unknown_encodings(saved, tmp_path):
    for path, message in [
        (tmp_path / "gone", "gone: no such file"),
        (tmp_path, "directory"),
        ("a\0", "null"),
    ]:
        with pytest.raises(DataError, match=message):
            read_text(path)
    with pytest.raises(OptionError, match="encoding='utf-9'"):
        read_text(saved("a"), encoding="utf-9")
