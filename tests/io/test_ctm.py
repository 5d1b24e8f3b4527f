import pytest
from hypothesis import given
from hypothesis import strategies as st

from melfeed.errors import DataError
from melfeed.io.ctm import read_ctm


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("ctm") / "a.ctm"

    def read(*lines):
        path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
        return read_ctm(path)

    return read


@pytest.mark.parametrize("name", ["supervision.ctm", "supervision_with_scores.ctm"])
def test_lhotse_files(data, name):
    found = read_ctm(data / "lhotse/test/fixtures" / name)["recording-1"]
    assert found.labels == ["transcript", "of", "the", "first", "segment"]
    assert (found.starts.tolist(), found.ends.tolist()) == ([0.1, 0.18, 0.2, 0.23, 0.3], [0.18, 0.2, 0.23, 0.3, 0.4])


@pytest.mark.parametrize(
    ("name", "line", "message", "labels"),
    [
        ("basic.ctm", 8, "SHOW_1 is on channel 2 here, and on 1 on line 3", {"SHOW_1": 5}),
        ("stmctm.ctm", 18, "alternative transcripts", {"comb": 8, "f": 9}),
    ],
)
def test_nist_files_read_up_to_what_no_alignment_has(data, read, name, line, message, labels):
    path = data / "ctm" / name
    with pytest.raises(DataError, match=f"line {line}: .*{message}"):
        read_ctm(path)
    found = read(*path.read_text().splitlines()[: line - 1])
    assert {utterance: len(value.labels) for utterance, value in found.items()} == labels


@given(st.permutations(range(12)))
def test_lines_come_in_any_order(read, order):
    found = read(*(f"u{k % 2} A {k // 2 / 10:.2f} 0.10 p{k // 2}_B" for k in order))
    for utterance in ("u0", "u1"):
        assert found[utterance].labels == [f"p{k}_B" for k in range(6)]
        assert found[utterance].ends.tolist() == [k / 10 for k in range(1, 7)]


def test_rounding_is_no_overlap(read):
    assert read("u 1 0.00 0.13 a", "u 1 0.12 0.12 b")["u"].labels == ["a", "b"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["u 1 0.3 0.2 b", "u 1 0 0.4 a"], "line 1.*of line 2.*overlap"),
        (["u 1 0 0.4"], "line 1.*duration label"),
        (["u 1 0 0.4 a", "u 1 0.4 -0.1 b"], "line 2"),
        (["u 1 0,0 0,4 a"], "line 1"),
        (["u 1 0 inf a"], "line 1"),
        ([";; nothing"], "holds no labels"),
    ],
)
def test_faults(read, lines, message):
    with pytest.raises(DataError, match=message):
        read(*lines)
