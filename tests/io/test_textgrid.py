from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from melfeed.errors import DataError
from melfeed.io.textgrid import read_intervals

PHONES = [("0", "0.5", "HH"), ("0.5", "0.75", ""), ("1", "2", " AY1 ")]


def grid(tiers, long=True):
    """A TextGrid as Praat lays it out. Entries of two values make a point tier."""

    def line(name, value):
        return f"    {name} = {value} " if long else str(value)

    def quoted(text):
        return '"' + text.replace('"', '""') + '"'

    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", line("xmin", 0), line("xmax", 2)]
    lines += ["tiers? " * long + "<exists>", line("size", len(tiers)), *["item []:"] * long]
    for number, (name, entries) in enumerate(tiers, 1):
        points = bool(entries) and len(entries[0]) == 2
        lines += [*[f"item [{number}]:"] * long, line("class", '"TextTier"' if points else '"IntervalTier"')]
        lines += [line("name", quoted(name)), line("xmin", 0), line("xmax", 2)]
        lines += [line("intervals: size", len(entries))]
        for index, (*times, label) in enumerate(entries, 1):
            lines += [f"intervals [{index}]:"] * long
            lines += [
                *map(line, ["time"] if points else ["xmin", "xmax"], times, strict=False),
                line("text", quoted(label)),
            ]
    return "\n".join(lines) + "\n"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("grids") / "a.TextGrid"

    def save(text, encoding="utf-8"):
        path.write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return path

    return save


LABELS = st.lists(st.sampled_from([*'"!=[]<> \n1aə日😀', "item [", "xmin = 3"]), max_size=6).map("".join)


@given(
    labels=st.lists(LABELS, max_size=5),
    name=LABELS,
    times=st.lists(st.floats(-1, 1e4), min_size=10, max_size=10).map(sorted),
    long=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-16-le", "utf-16-be"]),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_round_trip(saved, labels, name, times, long, encoding, ending):
    starts, ends = times[::2][: len(labels)], times[1::2][: len(labels)]
    text = grid([("tones", [(0.25, "H*")]), (name, list(zip(starts, ends, labels, strict=True)))], long)
    tier = read_intervals(saved("\ufeff" + text.replace("\n", ending), encoding), tier=name)
    assert (tier.start, tier.end) == (0, 2)
    assert tier.labels == [label.strip() for label in labels]
    assert (tier.starts.tolist(), tier.ends.tolist()) == (starts, ends)


def test_signs_exponents_comments_and_tight_spacing(saved):
    text = grid([("a", [("-0.01", "-0", "x"), ("5e-05", "+1.", "y")])]).replace(" = ", "=")
    intervals = read_intervals(saved(text.replace("item []:", 'item []: ! 2 "tiers')))
    assert (intervals.starts.tolist(), intervals.ends.tolist()) == ([-0.01, 5e-05], [0, 1])


@pytest.mark.parametrize(
    ("names", "tier", "chosen"),
    [
        (["words", "Phones"], None, 1),
        (["anna - words", "anna - phones"], None, 1),
        (["PHONEMES", "words"], None, 0),
        (["syllables"], None, 0),
        (["phones", "words"], "words", 1),
        (["anna - phones", "anna - words"], "words", 1),
        (["anna - phones", "bob - phones"], "bob - phones", 1),
        (["Word", "word"], "word", 1),
    ],
)
def test_choosing_a_tier(saved, names, tier, chosen):
    tiers = [("phone", [(1, "point")])] + [(name, [(0, 1, str(n))]) for n, name in enumerate(names)]
    assert read_intervals(saved(grid(tiers)), tier=tier).labels == [str(chosen)]


@pytest.mark.parametrize(
    ("names", "tier"),
    [(["a", "b"], None), (["anna - phones", "bob - phones"], None), (["a", "a"], "a"), (["a", "b"], "c")],
)
def test_an_ambiguous_tier_is_an_error(saved, names, tier):
    with pytest.raises(DataError, match=f"a.TextGrid: .*'{names[0]}', '{names[1]}'.*tier="):
        read_intervals(saved(grid([(name, PHONES) for name in names])), tier=tier)


@pytest.mark.parametrize("long", [True, False])
def test_every_cut_is_an_error(saved, long):
    text = grid([("phones", PHONES), ("words", PHONES)], long).rstrip()
    for size in range(len(text)):
        with pytest.raises(DataError, match="cut short" if size > 50 else "a.TextGrid"):
            read_intervals(saved(text[:size]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("xmin = 1 ", "xmin = 0.7 ", "line 24: .*0.7 follows 0.75.*overlap"),
        ("xmax = 0.75", "xmax = 0.25", "line 21: .*out of order"),
        ("xmax = 0.75", "xmax = 0,75", "line 21: .*'0,75'.*decimal point"),
        ("xmax = 0.75", "xmax = 1e999", "line 21: .*finite"),
        ("xmax = 0.75", "xmax = --undefined--", "line 21: .*finite"),
        ("xmax = 0.75", "xmax = nan", "line 22: .*a number belongs"),
        ('"HH"', '"5" nail"', "quote in a label"),
        ("size = 3", "size = 2", "line 24: .*after the last entry"),
        ("size = 3", "size = -3", "line 14: .*whole number"),
        ("size = 3", "size = 999999999999", "cut short"),
        ("IntervalTier", "PitchTier", "line 10: .*'PitchTier'"),
        ('"TextGrid"', '"Pitch 1"', "not a TextGrid"),
        ("File type", "ooBinaryFile", "binary form"),
        ("HH", "H\0", "zero bytes"),
        ("HH", "é", "line 18: .*UTF-8"),
    ],
)
def test_faults_are_named_with_their_line(saved, old, new, message):
    with pytest.raises(DataError, match=f"a.TextGrid.*{message}"):
        read_intervals(saved(grid([("phones", PHONES)]).replace(old, new), "latin-1"))


def test_rounding_is_not_overlap(saved):
    assert read_intervals(saved(grid([("a", [(0, 0.5004, "x"), (0.5, 1, "y")])]))).labels == ["x", "y"]


@settings(max_examples=200)
@given(st.dictionaries(st.integers(0, 140), st.sampled_from(b'"0159.-e![ \n\0\xff'), max_size=3))
def test_damage_gives_sound_intervals_or_a_data_error(saved, changes):
    data = bytearray(grid([("phones", PHONES), ("b", [(1, "c")])], long=False).encode())
    for at, byte in changes.items():
        data[at] = byte
    with suppress(DataError):
        tier = read_intervals(saved(bytes(data)))
        assert len(tier.labels) == len(tier.starts) == len(tier.ends)
        assert (tier.ends > tier.starts - 0.002).all()


def test_real_files_read_as_in_praatio(data, need, saved):
    praatio = need("praatio.textgrid")
    paths = [*data.glob("textgrids/*/*.TextGrid"), *data.glob("ljspeech_mfa/**/*.TextGrid")]
    assert len(paths) == 18 + 32
    compared = 0
    for path in paths:
        copy = path
        if path.parent.name == "opensauce":  # praatio knows a point's time only as "number"
            text = path.read_text("utf-16" if "utf16" in path.name else "utf-8")
            copy = saved(text.replace("time =", "number ="))
        tiers = praatio.openTextgrid(str(copy), True, "silence", duplicateNamesMode="rename").tiers
        for theirs in tiers:
            if theirs.tierType == "IntervalTier" and "same_name" not in path.name:
                tier, compared = read_intervals(path, tier=theirs.name), compared + 1
                assert list(zip(tier.starts, tier.ends, tier.labels, strict=True)) == list(map(tuple, theirs.entries))
    assert compared > len(paths)
