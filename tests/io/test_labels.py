import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from melfeed.errors import DataError
from melfeed.features.presets import preset
from melfeed.io.audio import audio_info, read_audio
from melfeed.io.labels import read_labels


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "a.lab"

    def read(text):
        path.write_bytes(text.encode())
        return read_labels(path)

    return read


def sung(start, phone, place, note):
    return f"{start}000000 {start + 1}000000 c@x^x-{phone}+x=x_00%00^00_00~00-{place}!1[x$x]x/A:x/E:{note}]0^11=2/4\n"


def test_mono_labels(data):
    paths = sorted((data / "pjs_labels").rglob("*.lab"))
    assert len(paths) == 50
    for path in paths:
        table, found = np.loadtxt(path, str), read_labels(path)
        assert found.labels == table[:, 2].tolist()
        np.testing.assert_allclose(np.c_[found.starts, found.ends], table[:, :2].astype(float) * 1e-7)
        assert found.notes is found.syllables is None


def test_full_context_labels_of_speech(data):
    paths = sorted((data / "hts_labels/jsut").glob("*.lab"))
    assert len(paths) == 20
    for path in paths:
        found = read_labels(path)
        following = [line.split("+")[1].split("=")[0] for line in path.read_text().splitlines()]
        assert found.labels == ["sil", *following[:-1]]
        assert found.notes is None


def test_states_merge_into_phones(data):
    phones, states = (read_labels(data / f"hts_labels/arctic/arctic_a0009_{kind}.lab") for kind in ("phone", "state"))
    assert phones.labels[:7] == ["sil", "hh", "iy", "t", "er", "n", "d"]
    np.testing.assert_equal(tuple(states), tuple(phones))
    length, rate, _ = audio_info(data / "hts_labels/arctic/arctic_a0009.wav")
    assert phones.ends[-1] == pytest.approx(length / rate, abs=0.03)


def test_the_notes_are_those_sung(data):
    path = next((data / "singing_nitech").glob("*.lab"))
    song, grid = read_labels(path), preset("singing")
    assert song.notes[:10].tolist() == [1, 65, 65, 65, 67, 67, 67, 69, 69, 1]
    assert song.syllables[:10].tolist() == [1, 2, 2, 2, 3, 3, 3, 4, 4, 5]
    stated = [int(line.split("/B:")[1].split("_")[0]) for line in path.read_text().splitlines()]
    assert np.bincount(song.syllables)[song.syllables].tolist() == stated
    hertz = grid.pitch(*read_audio(path.with_suffix(".wav")))
    phone = np.searchsorted(song.ends, (grid.first_centre + np.arange(len(hertz)) * 256) / 44100)
    vowel = np.isin(song.labels, list("aiueo"))[phone] & (hertz > 0)
    assert np.median(abs(69 + 12 * np.log2(hertz[vowel] / 440) - song.notes[phone[vowel]])) < 0.5


def test_sharps_flats_and_rests(read):
    rows = [("sil", "xx", "C4"), ("k", 1, "Db4"), ("a", 2, "C#4"), ("pau", 1, "xx"), ("a", "xx", "B3")]
    found = read("".join(sung(k, *row) for k, row in enumerate(rows)))
    assert (found.notes.tolist(), found.syllables.tolist()) == ([1, 61, 61, 1, 59], [1, 2, 2, 3, 4])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff0 1000000 a\r\n\r\n 1000000\t3000000  a \r\n",
        "0 1000000 a -312.5 WORD\n1000000 3000000 a -80.1",
        "0.0 1000000.0 a\n1e6 3e6 a",
        "0 1000000 x-a+a\n1000000 3000000 a-a+x",
        "0 500000 a[2] -1.5\n500000 1000000 a[3]\n1000000 2000000 a[2]\n2000000 3000000 a[3]",
        "0 500000 s2 -1.5 a -3.0 WORD\n500000 1000000 s3 -1.5\n1000000 2000000 s2 -1.5 a -3.0\n2000000 3000000 s4",
        "0.000000\t0.100000\ta\n0.100000\t0.300000\ta\n",
        "separator ;\nnfields 1\n#\n0.1000 125 a\n0.3000 125 a ; stress 1\n",
    ],
)
def test_other_spellings(read, text):
    found = read(text)
    assert (found.labels, found.starts.tolist(), found.ends.tolist()) == (["a", "a"], [0, 0.1], [0.1, 0.3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "holds no labels"),
        ("x^x-sil+a=b/A:0\n", "labels without times"),
        ("0 30 a\n30 75 b", "last time is 75"),
        ("0,0\t0,5\ta", "line 1.*point"),
        ("0 1000000 a\n1000000 nan b", "line 2.*finite"),
        ("0 2000000 a\n\n1000000 3000000 b", "line 3.*0.2 s of line 1.*overlap"),
        ("2000000 1000000 a", "line 1.*out of order"),
        ('#!MLF!#\n"*/a.lab"\n0 1000000 a\n.', "master label file"),
        (sung(0, "a", 1, "H4"), "line 1.*'H4'"),
        (sung(0, "a", 1, "C4") + "1000000 2000000 c@x^x-a", "line 2.*no note"),
    ],
)
def test_faults(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)


def test_transcripts_are_named(data):
    for name in ("61-70968-0000", "cold_corpus", "common_voice_en_22058264"):
        with pytest.raises(DataError, match=r"line 1.*has no times.*not an alignment"):
            read_labels(data / f"audio_formats/mfa/lab/{name}.lab")


@given(st.lists(st.sampled_from(["0", "5000000", "0.5", "1e308", "#", "a[2]", "s2", "a-b+c", " ", " ", "\n"])))
def test_any_text_reads_or_is_a_data_error(read, pieces):
    try:
        found = read("".join(pieces))
    except DataError:
        return
    assert len(found.labels) == len(found.starts) == len(found.ends) > 0
