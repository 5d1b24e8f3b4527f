"""Kaldi, NeMo, Lhotse, WeNet and named tables, on small files whose right result is known."""

import gzip
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import melfeed as mf
from melfeed.io.lines import LONGEST_LINE

RATE = 8000
STEREO = (np.random.default_rng(0).integers(-9000, 9000, (3 * RATE, 2)) / 32768).astype(np.float32)
LEFT, RIGHT = STEREO.T


@pytest.fixture
def home(tmp_path):
    soundfile.write(tmp_path / "a b.wav", LEFT, RATE)
    soundfile.write(tmp_path / "two.flac", STEREO, RATE)
    return tmp_path


def files(folder, **texts):
    for name, text in texts.items():
        (folder / name.replace("_", ".")).write_text(text)
    return folder


def lines(folder, *records):
    (folder / "m.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return folder / "m.jsonl"


def cut(name="c", *spans, source="a b.wav", channels=(0,), transforms=None, **changes):
    supervisions = [{"id": "s", "start": start, "duration": length, "text": "hi"} for start, length in spans]
    sources = [{"type": "file", "channels": list(channels), "source": source}]
    recording = {"id": "r", "sources": sources, "sampling_rate": RATE, "transforms": transforms}
    usual = {"id": name, "start": 0.5, "duration": 2.0, "channel": 0, "type": "MonoCut"}
    return usual | {"supervisions": supervisions, "recording": recording} | changes


def test_kaldi_tables_join_on_id_and_segments_pick_times_and_channels(home):
    files(home, wav_scp="\ufeffr2\ttwo.flac \r\n\r\nr1 a b.wav", segments="u1 r1 0.5 1\nu2 r2 2 -1 1\nu3 r1 2 3.2\n")
    files(home, text='u2 "so\nu3\nu1 a  b\n', utt2spk="u3 7\nu1 7\nu2 9\n", utt2snr="u1 1.5\nu2 3\n")
    corpus = pickle.loads(pickle.dumps(mf.open(files(home, utt2take="u1 007\nu2 1\nu3 2\n"))))
    for item, samples in zip(corpus, (LEFT[4000:8000], RIGHT[16000:], LEFT[16000:]), strict=True):
        np.testing.assert_array_equal(item["audio"], samples)
    assert [(i["text"], i["speaker"], i["take"]) for i in corpus] == [
        ("a  b", "7", "007"),
        ('"so', "9", "1"),
        ("", "7", "2"),
    ]
    np.testing.assert_array_equal([item["snr"] for item in corpus], [1.5, 3, np.nan])
    np.testing.assert_array_equal(corpus.save(home / "store")["u2"]["audio"], RIGHT[16000:])


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"text": "r1 a\nr9 b\n"}, r"(?s)wav.scp, line 2: r2: it is not in text.*text, line 2: r9: it is not in wav"),
        ({"text": "r2 a\nr1 b\nr2 c\n"}, "text, line 3: r2: this id is also on line 1"),
        ({"segments": "u r3 0 1\n"}, "segments, line 1: u: its recording 'r3' is not in wav.scp"),
        ({"segments": "u r1 0 1\nv r1 0,5 1\n"}, "line 2: v: its start is '0,5'.*decimal point"),
        ({"segments": "u r1 2 1\n"}, "runs from 2 s to 1 s"),
        ({"segments": "u r1 2\n"}, "a start and no end"),
        ({"segments": "u r1 2 9\n"}, "utterance u: .*lasts 3.000 s"),
    ],
)
def test_kaldi_faults_are_named(home, tables, message):
    with pytest.raises(mf.MelfeedError, match=message):
        list(mf.open(files(home, wav_scp="r1 a b.wav\nr2 two.flac\n", **tables)))


def test_commands_run_only_when_allowed_and_needed(home):
    files(home, wav_scp="r touch ran && cat 'a b.wav' |\nbad (echo oh >&2; exit 3) | cat |\n")
    with pytest.raises(mf.MelfeedError, match=r"line 1: .*allow_commands=True"):
        mf.open(home, root=home)
    with pytest.raises(mf.MelfeedError, match="True or False"):
        mf.open(home, allow_commands="no")
    with pytest.raises(mf.MelfeedError, match="no such file"):
        mf.open(lines(home, {"audio_filepath": "touch ran |"}), root=home)[0]
    corpus = mf.open(home / "wav.scp", root=home, allow_commands=True)
    assert not (home / "ran").exists()
    np.testing.assert_array_equal(corpus["r"]["audio"], LEFT)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(corpus))["r"]["audio"], LEFT)
    with pytest.raises(mf.MelfeedError, match=r"utterance bad: .*status 3: oh"):
        corpus["bad"]


def test_the_command_line_can_allow_commands(home):
    files(home, wav_scp=f"r cat '{home}/a b.wav' |\n")
    command = [sys.executable, "-m", "melfeed", "info", home, "--allow-commands"]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 0


@pytest.mark.parametrize("entry", ["two.flac", "cat two.flac |"])
def test_prepare_takes_a_channel_of_a_segment_and_sees_each_change(home, entry):
    def check(times, samples):
        files(home, wav_scp=f"r {entry}\n", segments=f"u r {times}\n", text="u hello\n")
        corpus = mf.open(home, root=home, allow_commands=True)
        plain = mf.from_items([{"id": "u", "text": "hello", "audio": samples, "rate": RATE}])
        options = {"recipe": "tacotron2", "quiet": True}
        found = mf.prepare(corpus, home.with_name(f"{home.name}.store"), channel=1, **options)
        np.testing.assert_array_equal(found[0]["mel"], mf.prepare(plain, home / "plain", **options)[0]["mel"])

    check("0 1", RIGHT[:8000].copy())
    check("1 2", RIGHT[8000:16000].copy())
    soundfile.write(home / "two.flac", STEREO[:, ::-1], RATE)
    check("1 2", LEFT[8000:16000].copy())


def test_prepare_cuts_a_long_segment_within_its_own_times(home):
    seconds = np.arange(3 * RATE) / RATE
    rising = np.sin(2 * np.pi * (120 + 20 * seconds) * seconds).astype(np.float32) / 2
    soundfile.write(home / "song.wav", rising, RATE, "FLOAT")
    files(home, wav_scp="r song.wav\n", segments="u r 1 3\n")
    (home / "labels").mkdir()
    files(home / "labels", u_lab="0 8000000 a\n8000000 12000000 sil\n12000000 20000000 b\n")
    options = {"recipe": "fastspeech2", "alignments": home / "labels", "max_seconds": 1.5, "quiet": True}
    found = mf.prepare(mf.open(home), home.with_name(f"{home.name}.store"), **options)
    plain = mf.from_items([{"id": "u", "audio": rising[8000:], "rate": RATE}])
    assert found.ids == ["u_000", "u_001"]
    for item, expected in zip(found, mf.prepare(plain, home / "plain", **options), strict=True):
        np.testing.assert_array_equal(item["mel"], expected["mel"])


@pytest.mark.parametrize(
    ("times", "part"),
    [
        ({"duration": 2.96}, slice(None)),
        ({"duration": 4}, slice(None)),
        ({"duration": 1}, slice(8000)),
        ({"offset": 1, "duration": "0.5"}, slice(8000, 12000)),
        ({"offset": 2.5, "duration": None}, slice(20000, None)),
    ],
)
def test_nemo_times(home, times, part):
    corpus = mf.open(lines(home, {"audio_filepath": "C:\\data\\a b.wav", **times}))
    np.testing.assert_array_equal(corpus["a b"]["audio"], LEFT[part])
    assert corpus.lengths("audio") == len(LEFT[part])
    assert ("W17" in [finding.rule for finding in mf.check(corpus)]) == (times in ({"duration": 4}, {"duration": 1}))


@pytest.mark.parametrize("odd", ["x", 5])
def test_other_keys_are_fields_whether_or_not_their_kinds_agree(home, odd):
    extra = {"text": "2020-01-02", "snr": 3, "tokens": [4, 5], "meta": {"tags": ["é"], "ok": True}, "rate": 2}
    first = {"audio_filepath": "a b.wav", "offset": 0, "odd": "y", **extra}
    corpus = mf.open(lines(home, first, first | {"offset": 1.5, "odd": odd, "snr": 0.5})).save(home / "store")
    assert corpus.ids == ["a b-00000000", "a b-00001500"]
    item = corpus[1]
    assert [item[name] for name in ("text", "snr", "odd", "meta_tags")] == ["2020-01-02", 0.5, str(odd), '["é"]']
    assert (item["meta_ok"], item["stated_rate"], item["rate"], item["tokens"].tolist()) == (1, 2, RATE, [4, 5])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"audio_filepath": "x.wav", "text": "a"', "not JSON"),
        ('{"audio_filepath": "x.wav"}', "x: its text is missing"),
        ('{"text": "a"}', "its audio_filepath is missing"),
        ('{"audio_filepath": "7.wav", "text": "a"}', "7: this id is also on line 8"),
        ('{"audio_filepath": "x.wav", "text": "a", "duration": "1,5"}', "duration is '1,5'"),
        ('{"audio_filepath": "x.wav", "text": "\\udc00"}', "half of a character"),
        ("null", "not an object"),
        ('{"a": ' + "[" * 40 + "1" + "]" * 40 + "}", "nested more than 32"),
        ('{"a": ' + "[" * 100_000 + "]" * 100_000 + "}", "not JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_after_many_blocks_names_its_line(tmp_path, line, message):
    good = "".join(f'{{"audio_filepath": "{k}.wav", "text": "{"a" * 1000}"}}\n' for k in range(2500))
    (tmp_path / "m.json.gz").write_bytes(gzip.compress(f"{good}\n{line}\n".encode(), 1))
    with pytest.raises(mf.MelfeedError, match=f"line 2502: .*{message}"):
        mf.open(tmp_path)


@pytest.mark.parametrize(
    ("name", "start"), [("metadata.csv", "a|b\nc|"), ("wav.scp", "a b\nc "), ("t.csv", "audio,text\n")]
)
def test_a_line_past_the_limit_is_refused(tmp_path, name, start):
    (tmp_path / name).write_text(start + "x" * (LONGEST_LINE + 1))
    with pytest.raises(mf.MelfeedError, match="line 2: it is longer than the limit"):
        mf.open(tmp_path / name)


def test_a_cut_is_the_audio_that_its_text_covers(home):
    two = {"source": "two.flac", "channels": (3, 4)}
    cuts = cut("inner", (1, 0.5), custom={"snr": 2}), cut("silent"), cut("right", (0, 2), channel=4, **two)
    corpus = mf.open(lines(home, *cuts, cut("both", (0, 2), channel=[3, 4], type="MultiCut", **two)))
    expected = LEFT[12000:16000], LEFT[4000:20000], RIGHT[4000:20000], STEREO[4000:20000].mean(1)
    for item, samples in zip(corpus, expected, strict=True):
        np.testing.assert_array_equal(item["audio"], samples)
    assert [item["text"] for item in corpus] == ["hi", "", "hi", "hi"]
    assert corpus[0]["snr"] == 2


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (cut("c", (0, 1), (1, 1)), "2 supervisions"),
        (cut("c", (-1, 2)), "says more than its audio"),
        (cut(supervisions=[{"start": 0, "duration": 2}]), "supervision has no text"),
        ({"id": "c", "tracks": [], "type": "MixedCut"}, "its type is MixedCut"),
        (cut(transforms=[{"name": "Speed"}]), "transforms .*Speed"),
        (cut(recording={"sources": [{"type": "command", "channels": [0], "source": "ls"}]}), "type 'command'"),
        (cut(channel=[0, 2], channels=(0, 1), type="MultiCut"), "just its channels"),
    ],
)
def test_other_cuts_are_refused_by_name(home, record, message):
    with pytest.raises(mf.MelfeedError, match=f"line 2: c: .*{message}"):
        mf.open(lines(home, cut("good", (0, 2)), record))


@pytest.mark.parametrize("writer", ["NumpyFilesWriter", "LilcomFilesWriter", "LilcomChunkyWriter", "NumpyHdf5Writer"])
def test_features_are_those_that_lhotse_loads(home, need, writer):
    lhotse, _ = need("lhotse"), need("lilcom")
    matrix = np.random.default_rng(1).normal(size=(1300, 4)).astype(np.float32)
    with getattr(lhotse, writer)(home / "feats") as storage:
        place = storage.name, storage.storage_path, storage.write("abcdef", matrix)
    features = lhotse.Features("fbank", 1300, 4, 0.01, RATE, 1.0, 13.0, *place)
    spans = [(1, 13), (5.996, 5.1), (12, 2.01)]
    cuts = [lhotse.MonoCut(f"c{k}", *span, 0, features=features) for k, span in enumerate(spans)]
    lhotse.CutSet(cuts).to_file(home / "cuts.jsonl.gz")
    for item, expected in zip(mf.open(home), cuts, strict=True):
        np.testing.assert_array_equal(item["mel"], expected.load_features())


@pytest.mark.parametrize(
    "text",
    [
        'audio,text,speaker,snr\na b.wav,"""So"", no",ann,1.5\n',
        '\ufeffMy corpus\r\n\r\nWav Path;Transcript;Speaker ID;SNR;;\r\n;;;;;\r\na b.wav;"""So"", no";ann;1.5;;',
        'path\tsentence\tspk\tsnr\na b.wav\t"So", no\tann\t1.5\n',
        'path\tsentence\tspk\tsnr\na b.wav\t"""So"", no"\tann\t1.5\n',
        '{"Audio": "a b.wav", "text": "\\"So\\", no", "speaker": "ann", "snr": 1.5}',
        '{"key": "a b", "wav": "a b.wav", "txt": "\\"So\\", no", "spk": "ann", "snr": 1.5}',
    ],
)
def test_tables_as_people_save_them(home, text):
    (home / ("metadata.csv" if "{" not in text else "list.jsonl")).write_text(text)
    item = mf.open(home)[0]
    np.testing.assert_array_equal(item.pop("audio"), LEFT)
    assert item == {"id": "a b", "text": '"So", no', "speaker": "ann", "snr": 1.5, "rate": RATE}


def test_columns_name_a_table_with_no_header(home):
    files(home, t_csv="a b.wav,skipped,1,2\n")
    item = mf.open(home / "t.csv", format="table", columns=["audio", "", "start", "end"])[0]
    np.testing.assert_array_equal(item["audio"], LEFT[8000:16000])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("audio,text\na.wav,x\nb.wav,y, z\n", "line 3: it has 3 cells"),
        ('audio,text\na.wav,"x\nb.wav,y\n', "line 2: it is not CSV"),
        ("audio,text,Text\n", "several columns are named text"),
        ("audio,text\n", "lists no utterances"),
    ],
)
def test_table_faults_are_named(tmp_path, text, message):
    with pytest.raises(mf.MelfeedError, match=message):
        mf.open(files(tmp_path, t_csv=text))
