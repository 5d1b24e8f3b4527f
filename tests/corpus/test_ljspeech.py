import numpy as np
import pytest
import soundfile

import melfeed as mf

TEXTS = ['"Quoted, he said', "two words", 'a 5" disk', "the last one"]
CLEAN = [f"u{k}|{text.upper()}|{text}" for k, text in enumerate(TEXTS)]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "wavs").mkdir()
    for k in range(4):
        soundfile.write(tmp_path / "wavs" / f"u{k}.wav", np.full(100 + k, 0.5), 8000)
    return tmp_path


def opened(folder, content, **options):
    text = content if isinstance(content, str | bytes) else "\n".join(content) + "\n"
    (folder / "metadata.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return mf.open(folder, **options)


def lines(form):
    return [form.format(k=k, text=text, who="ab"[k % 2]) for k, text in enumerate(TEXTS)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + "  \r\n\r\n".join(CLEAN),
        lines("u{k}|{text}"),
        lines("u{k} | {text} "),
        lines("u{k}|{text}|"),
        lines("u{k}.wav|{text}"),
        lines("wavs\\u{k}.wav|{text}"),
        lines("/other/machine/wavs/u{k}.wav|{text}"),
        ["ID|Transcription|Normalized Transcription", *CLEAN],
        ["# wav_file|transcript", *lines("u{k}|{text}"), "||"],
        [f"{line}|" for line in CLEAN],
        ['"u{}"|"{}"'.format(k, text.replace('"', '""')) for k, text in enumerate(TEXTS)],
        ["Text|File Name", *lines("{text}|u{k}.wav")],
    ],
)
def test_lists_as_people_save_them(folder, content):
    corpus = opened(folder, content)
    assert corpus.ids == ["u0", "u1", "u2", "u3"]
    assert list(corpus.fields) == ["text", "audio", "rate"]
    assert [item["text"] for item in corpus] == TEXTS
    assert corpus.lengths("audio").tolist() == [100, 101, 102, 103]


@pytest.mark.parametrize("form", ["u{k}|{who}|{text}", "u{k}|{text}|{who}", "u{k}|x {text}|{text}|{who}"])
def test_a_speaker_column_is_never_taken_for_text(folder, form):
    assert [(item["speaker"], item["text"]) for item in opened(folder, lines(form))] == list(
        zip("abab", TEXTS, strict=True)
    )


@pytest.mark.parametrize("names", [["Mary Ann", "Al Bo"], ["小明", "小红"]])
def test_speakers_who_read_the_same_prompts(folder, names):
    prompts = ["Please call Stella at once.", "Ask her to bring these things."]
    corpus = opened(folder, [f"u{k}|{prompts[k // 2]}|{names[k % 2]}" for k in range(4)])
    assert (corpus[3]["text"], corpus[3]["speaker"]) == (prompts[1], names[1])


def test_a_normalised_column_that_is_mostly_blank(folder):
    corpus = opened(
        folder, ["u0|No change here.|", "u1|Dr. No is in.|Doctor No is in.", "u2|Nor here.|", "u3|Or here.|"]
    )
    assert [item["text"] for item in corpus][:2] == ["No change here.", "Doctor No is in."]
    assert "speaker" not in corpus.fields


def test_a_third_column_of_other_words_is_not_taken_for_the_text(folder):
    with pytest.raises(mf.MelfeedError, match="cannot tell"):
        opened(folder, [f"u{k}|good morning, guest {k}|guten Morgen, Gast {k}" for k in range(20)])


def test_numbered_speakers_and_weights_are_numbers(folder):
    corpus = opened(folder, ["id|speaker|weight|text", "u0|10|0.5|a", "u1|2|1|b"])
    assert [(item["speaker"], item["weight"]) for item in corpus] == [(10, 0.5), (2, 1)]
    with pytest.raises(mf.MelfeedError, match=r"(?s)line 2: u0: its speaker is ''"):
        opened(folder, ["id|speaker|text", "u0||a"])


def test_two_paths_never_read_one_file(folder):
    with pytest.raises(mf.MelfeedError, match=r"line 2: .* lead to the same file"):
        opened(folder, ["/old/al/u0.wav|one", "/old/bo/u0.wav|two"])


def test_ambiguous_columns_must_be_named(folder):
    content = lines("u{k}|{text}|p22{k}")
    with pytest.raises(mf.MelfeedError, match=r"line 1: cannot tell .* columns="):
        opened(folder, content)
    assert opened(folder, content, columns=["id", "text", "accent"])[1]["accent"] == "p221"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([*CLEAN, "u4|a|bar|here"], r"line 5: u4: it has 4 columns, not 3"),
        ([*CLEAN, CLEAN[1]], r"line 5: u1: this id is also on line 2"),
        ([*CLEAN, "|a|a"], r"line 5: the id is empty"),
        (lines("u{k},{text}"), r"line 1: .* has no \|"),
        ("\n", "lists no utterances"),
        (b"u0|a\nu1|caf\xe9\n", r"line 2: .*encoding="),
    ],
)
def test_malformed_lists_name_the_line(folder, content, message):
    with pytest.raises(mf.MelfeedError, match=message):
        opened(folder, content)


def test_options(folder, tmp_path_factory):
    assert opened(folder, b"u0|caf\xe9", encoding="cp1252")[0]["text"] == "café"
    (elsewhere := tmp_path_factory.mktemp("lists") / "list.txt").write_text("u2|text")
    assert mf.open(elsewhere, root=folder).lengths("audio").tolist() == [102]
    with pytest.raises(mf.MelfeedError, match="Did you mean 'encoding'"):
        mf.open(folder, encodng="utf-8")


def test_a_missing_recording_fails_only_when_read(folder):
    corpus = opened(folder, ["u0|here", "gone|not here"])
    assert corpus[0]["rate"] == 8000
    with pytest.raises(mf.MelfeedError, match=r"utterance gone: .*wavs/gone\.wav"):
        corpus[1]


def test_paths_that_are_no_corpus(tmp_path):
    with pytest.raises(mf.MelfeedError, match="nowhere: No such file"):
        mf.open(tmp_path / "nowhere")
    (tmp_path / "notes.doc").touch()
    with pytest.raises(mf.MelfeedError, match=r"It holds notes\.doc\. Name one with format="):
        mf.open(tmp_path)


def test_real_lists(data):
    rows = [line.split("|") for line in (data / "ljspeech_full" / "metadata.csv").read_text("utf-8").split("\n")[:-1]]
    full = mf.open(data / "ljspeech_full")
    assert full.table.columns["text"].take(full.rows) == [row[2].strip() for row in rows]
    wavs, flacs = mf.open(data / "ljspeech"), mf.open(data / "ljspeech_codecs" / "metadata_flac.csv")
    assert flacs.ids == wavs.ids[:8]
    assert flacs[1]["speaker"].startswith("ljspeech-")
    np.testing.assert_array_equal(flacs[1]["audio"], wavs[1]["audio"])
