"""The faults of DeepVoice3 (D), mandarin-tts (M) and PaddleSpeech's synthesis (P), each as it should behave."""

import itertools
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare
from systems.cases import (
    assert_same,
    assert_same_corpus,
    case_of,
    copy_of,
    corpus_of,
    expected_of,
    read_rows,
    replace,
    verdicts,
    write_rows,
)

import melfeed as mf
from melfeed.features.tracks import token_means

PLAIN = {"replace_pronunciation_prob": 0}
END, STOP, SPACE = 1, 60, 64


def listed(folder, *texts, frames=8):
    for k in range(len(texts)):
        np.save(folder / f"{k}.npy", np.ones((frames, 2), np.float32))
    lines = [f"{k}.npy|{k}.npy|{frames}|{text}\n" for k, text in enumerate(texts)]
    (folder / "train.txt").write_text("".join(lines), encoding="utf-8")
    return mf.open(folder)


def letters(text):
    return [{" ": SPACE, ".": STOP}.get(letter, ord(letter) - ord("a") + 28) for letter in text]


def encoded(corpus, name, **options):
    return mf.collate(corpus, mf.recipe("deepvoice3", **options), [name], train=True)["text"].ravel().tolist()


def test_D1_the_end_of_a_line_is_no_text(tmp_path):
    assert encoded(listed(tmp_path, "sat."), "0", **PLAIN) == [*letters("sat."), END]


def test_D2_one_stop_closes_the_sentence(tmp_path):
    ids = encoded(listed(tmp_path, "a hi b hi"), "0", replace_pronunciation_prob=1, lexicon={"hi": "HH AY1"})
    assert ids.count(STOP) == 1
    assert ids[-2:] == [STOP, END]
    assert ids[-3] > SPACE


def test_D3_pounds_are_spoken_and_underscores_dropped(tmp_path):
    assert encoded(listed(tmp_path, "£20 a_b"), "0", **PLAIN) == [*letters("twenty pounds ab."), END]


def test_symbols_that_have_no_id_are_reported(tmp_path):
    (finding,) = mf.check(listed(tmp_path, "plain, 7.", "R&D"), "deepvoice3")
    assert (finding.id, finding.rule, finding.severity) == ("1", "W6", "warning")
    assert "'&'" in finding.message


def test_D4_ranks_share_one_shuffled_order():
    def epoch(number):
        options = {"batch_size": 2, "order": "shuffle", "epoch": number}
        ranks = [mf.plan([5] * 24, rank=rank, world_size=3, **options) for rank in range(3)]
        dealt = [batch.tolist() for step in zip(*ranks, strict=True) for batch in step]
        assert dealt == [batch.tolist() for batch in mf.plan([5] * 24, **options)]
        return list(itertools.chain(*dealt))

    assert sorted(epoch(0)) == sorted(epoch(1)) == list(range(24))
    assert epoch(0) != epoch(1)


@pytest.mark.parametrize("options", [{"batch_size": 8}, {"batch_size": 2, "batch_group_size": 8}])
def test_D5_a_small_corpus_is_one_shuffled_group(options):
    plans = (mf.plan([1, 2, 3], order="similar", epoch=epoch, **options) for epoch in range(100))
    assert {tuple(np.concatenate(list(plan))) for plan in plans} == set(itertools.permutations(range(3)))


def test_D6_a_rank_reads_its_own_share_and_nothing_is_dropped_unasked(tmp_path):
    corpus = listed(tmp_path, *"abcde")

    def loader(rank, **options):
        recipe = mf.recipe("deepvoice3", **PLAIN)
        return mf.Loader(corpus, recipe, batch_size=2, order="sequential", rank=rank, world_size=2, **options)

    shares = [[name for batch in loader(rank) for name in batch["ids"]] for rank in range(2)]
    assert sorted(shares[0] + shares[1]) == corpus.ids
    with pytest.warns(mf.MelfeedWarning, match="drops 4"):
        assert loader(0, remainder="drop").dropped == ["4"]
    for name in shares[1]:
        (tmp_path / f"{name}.npy").unlink()
    assert [name for batch in loader(0) for name in batch["ids"]] == shares[0]


def test_D7_an_utterance_shorter_than_a_step_is_done_throughout(tmp_path):
    batch = mf.collate(listed(tmp_path, "a", frames=3), "deepvoice3", ["0"])
    assert batch["done"].tolist() == [[[[1, 1]]]]


def test_D8_blank_lines_bars_and_a_filter_without_speakers(tmp_path):
    clean = listed(tmp_path, "a", "b", "c")
    replace(tmp_path / "train.txt", "a\n", "a\n\n  \n")
    assert_same_corpus(mf.open(tmp_path), clean)
    with pytest.raises(mf.MelfeedError, match=r"speaker_id=0.*no column of speakers"):
        mf.open(tmp_path, speaker_id=0)
    replace(tmp_path / "train.txt", "|b", "|b|7")
    with pytest.raises(mf.MelfeedError, match=r"train.txt, line 4: 1: it has 5 columns, not 4"):
        mf.open(tmp_path)
    with pytest.raises(mf.MelfeedError, match="line 1: 0: it has 5 columns"):
        listed(tmp_path, "either|or")


def test_pronunciations_are_drawn_afresh_each_epoch(tmp_path):
    corpus = listed(tmp_path, "x x x", "x x x")
    recipe = mf.recipe("deepvoice3", replace_pronunciation_prob=0.25, lexicon={"x": "EH1 K S"})
    loader = mf.Loader(corpus, recipe, max_tokens=26, order="sequential", threads=0)
    batches = [batch for _ in range(400) for batch in loader]
    assert max(batch["text"].size for batch in batches) <= 26
    spoken = (np.array([batch["text_lengths"] for batch in batches]) - 7) // 2  # "x x x." and the end marker are 7
    binomial = np.array([27, 27, 9, 1]) / 64 * spoken.size
    assert chisquare(np.bincount(spoken.ravel(), minlength=4), binomial).pvalue > 1e-3
    assert abs(np.corrcoef(spoken.T)[0, 1]) < 0.15
    assert_same(batches[7], mf.collate(corpus, recipe, corpus.ids, train=True, epoch=7))
    assert all(mf.collate(corpus, recipe, ["0"], epoch=epoch)["text_lengths"] == [7] for epoch in range(20))


@pytest.fixture
def mtts(tmp_path):
    return copy_of("mtts_time_major", tmp_path)


def test_M1_an_id_twice_is_an_error(mtts):
    replace(mtts / "train/dur.scp", "SSB00010001 ", "SSB00000000 1\nSSB00010001 ")
    with pytest.raises(mf.MelfeedError, match=r"dur.scp, line 2: SSB00000000: this id is also on line 1"):
        mf.open(mtts)


def test_M2_files_are_joined_on_ids_and_each_lack_is_reported(mtts):
    lines = (mtts / "train/py.scp").read_text().splitlines()
    (mtts / "train/py.scp").write_text("\n".join(reversed(lines)))
    assert_same_corpus(mf.open(mtts), corpus_of("mtts_time_major"))
    replace(mtts / "train/wav.scp", "SSB00010001", "other")
    lacks = {(finding.file.rpartition("/")[2], finding.id) for finding in mf.check(mtts)}
    assert lacks == {("wav.scp", "SSB00010001"), *((f"{name}.scp", "other") for name in ("mel", "dur", "py", "gp"))}


@pytest.mark.parametrize(("name", "transposed"), [("mtts_time_major", False), ("mtts_three_streams", True)])
def test_M3_a_square_mel_lies_as_the_others_do(name, transposed, tmp_path):
    folder, square = copy_of(name, tmp_path), np.arange(64, dtype=np.float32).reshape(8, 8)
    np.save(folder / "mels/SSB00010001.npy", square)
    np.save(folder / "mels/SSB00000003.npy", np.load(folder / "mels/SSB00000003.npy").T)
    np.testing.assert_array_equal(mf.open(folder)["SSB00010001"]["mel"], square.T if transposed else square)
    (finding,) = mf.check(folder, "mtts")
    assert (finding.id, "one way round" in finding.message) == ("SSB00000003", True)


def test_M4_lines_of_spaces_are_skipped_and_a_stream_is_needed(mtts):
    replace(mtts / "train/dur.scp", "\n", "\n   \n")
    assert_same_corpus(mf.open(mtts), corpus_of("mtts_time_major"))
    (mtts / "config.yaml").write_text((mtts / "config.yaml").read_text().replace("emb_type", "stream"))
    with pytest.raises(mf.MelfeedError, match=r"dataset.train has no stream of tokens. Add an emb_type1"):
        mf.open(mtts)


def test_M5_tokens_and_durations_must_be_as_many(mtts):
    replace(mtts / "train/gp.scp", "SSB00010001 sil", "SSB00010001 sil sil")
    with pytest.raises(mf.MelfeedError, match=r"gp.scp, line 2: SSB00010001: it has 4 tokens, but 3 durations"):
        mf.open(mtts)


def test_M6_collating_alters_nothing_that_is_kept():
    corpus = corpus_of("mtts_three_streams", keep_all_data_on_mem=True)
    for value in mf.collate(corpus, "mtts", corpus.ids[-1:]).values():
        value[:] = np.zeros_like(value)
    assert_same_corpus(corpus, corpus_of("mtts_three_streams"))


def test_P1_every_waveform_of_a_batch_is_used():
    case, expected, corpus = case_of("mlm_waveform"), expected_of("mlm_waveform"), corpus_of("mlm_waveform")
    batch = mf.collate(corpus, mf.recipe("ernie-sat-waveform", **case["options"]), corpus.ids)
    for row, utterance in enumerate(batch.pop("ids")):
        for key, block in batch.items():
            alone = expected[f"{utterance}.{key}"][0]
            padded = np.pad(alone, [(0, more) for more in np.subtract(block.shape[1:], alone.shape)])
            np.testing.assert_allclose(block[row], padded, atol=case["atol"])


def test_P2_every_key_of_a_vits_batch_is_of_one_type(need):
    torch = need("torch")
    (batch,) = mf.Loader(corpus_of("vits"), "vits", batch_size=6, to="torch")
    assert list(batch) == ["text", "text_lengths", "feats", "feats_lengths", "speech", "spk_id", "ids"]
    assert {type(value) for key, value in batch.items() if key != "ids"} == {torch.Tensor}


def phones(*counts, **fields):
    """Utterances whose phones each last a frame."""
    return mf.from_items(
        {"id": f"u{k}", "tokens": [1] * n, "durations": [1] * n, "mel": np.zeros((n, 1))}
        | {name: values[k] for name, values in fields.items()}
        for k, n in enumerate(counts)
    )


def masks(corpus, ids=None, **options):
    return mf.collate(corpus, mf.recipe("ernie-sat", **options), ids or corpus.ids)


def runs(mask):
    return tuple(len(list(run)) for _, run in itertools.groupby(mask))


@pytest.mark.parametrize("text_masking", [False, True])
def test_P3_the_text_mask_is_always_bool(text_masking):
    assert masks(phones(9), text_masking=text_masking)["text_masked_pos"].dtype == bool


def test_P4_lengths_and_speakers_are_checked(tmp_path):
    dump = copy_of("fastspeech2_spk_emb", tmp_path) / "dump"
    rows = read_rows(metadata := dump / "train/norm/metadata.jsonl")
    rows[1]["speech_lengths"] += 1
    np.save(dump / "embed/bo/utt02.npy", np.zeros(5, np.float32))
    corpus = mf.open(write_rows(metadata, rows))
    with pytest.raises(mf.MelfeedError, match="utt01: its mel has length 27, but the manifest says 28"):
        mf.collate(corpus, "fastspeech2", ["utt00", "utt01"])
    with pytest.raises(mf.MelfeedError, match=r"utt02: its speaker_embedding has length 5.* 6"):
        mf.collate(corpus, "fastspeech2", ["utt02", "utt03", "utt04"])
    assert verdicts(mf.check(corpus)) == [("utt01", "E23"), ("utt02", "E22")]
    del rows[0]["spk_emb"]
    rows[3]["text_lengths"] = 99
    with pytest.raises(
        mf.MelfeedError, match=r"line 4: utt03: its text_lengths is 99.*\n.*line 1: utt00: it lacks spk_"
    ):
        mf.open(write_rows(metadata, rows))


def test_durations_that_miss_the_mels_length_are_a_finding_and_an_error(tmp_path):
    folder = copy_of("fastspeech2_spk_id", tmp_path)
    rows = read_rows(metadata := folder / "dump/train/norm/metadata.jsonl")
    rows[2]["durations"][0] += 1
    corpus = mf.open(write_rows(metadata, rows))
    assert verdicts(mf.check(corpus, "fastspeech2")) == [("utt02", "E24")]
    assert mf.check(corpus, "tacotron2") == []
    with pytest.raises(mf.MelfeedError, match="utt02: its durations sum to"):
        mf.collate(corpus, "fastspeech2", corpus.ids)


def test_P5_runs_are_capped_and_a_share_of_0_masks_nothing():
    for mask in masks(phones(*[20] * 30), mlm_prob=0.8, mean_phn_span=2)["masked_pos"]:
        assert runs(mask)[0::2] == (1, 1, 1, 1)
        assert mask.sum() == 16
    assert not masks(phones(20), mlm_prob=0)["masked_pos"].any()


def test_P6_frames_are_masked_for_each_utterance_alone():
    corpus = phones(100, 30, 3, 2, 1)
    together = masks(corpus, mean_phn_span=0)["masked_pos"]
    assert together.sum(axis=1).tolist() == [80, 24, 2, 1, 0]
    assert (together[1, :30] == masks(corpus, ["u1"], mean_phn_span=0)["masked_pos"][0]).all()


def test_P7_the_count_of_masked_text_ignores_batch_mates():
    batch = masks(phones(40, 10), mlm_prob=0.5, mean_phn_span=3, text_masking=True)
    assert batch["text_masked_pos"].sum(axis=1).tolist() == [10, 3]


def test_P8_utterances_may_have_different_numbers_of_spans():
    batch = masks(phones(6, 4, 4, span_bdy=[[0, 1, 3, 5], [2, 9], []]))
    assert batch["masked_pos"].astype(int).tolist() == [[1, 0, 0, 1, 1, 0], [0, 0, 1, 1, 0, 0], [0] * 6]


def test_P9_a_tokens_pitch_is_that_of_its_voiced_frames():
    track, durations = np.array([0, 200, 220, 0, 0, 0.0]), np.array([4, 2])
    assert token_means(track, durations, skip_zeros=True).tolist() == [210, 0]


def test_every_cut_into_runs_is_equally_likely():
    batch = masks(phones(*[10] * 4000), mlm_prob=0.5, mean_phn_span=1.7, text_masking=True)
    cuts = Counter(map(runs, batch["masked_pos"].tolist()))
    assert len(cuts) == 36  # five items go into three runs in six ways, both the masked and the others
    assert chisquare(list(cuts.values())).pvalue > 1e-3
    among_unmasked = batch["text_masked_pos"][~batch["masked_pos"]].reshape(-1, 5)
    choices = Counter(map(tuple, among_unmasked.tolist()))
    assert {sum(choice) for choice in choices} == {3}
    assert len(choices) == 10
    assert chisquare(list(choices.values())).pvalue > 1e-3


def test_a_waveform_batch_masks_less_once_it_has_an_epoch():
    corpus = mf.from_items([{"id": "a", "tokens": [1] * 50, "durations": [1] * 50, "audio": np.zeros(49 * 300)}])
    for epoch, count in ((-1, 40), (3, 32)):
        assert mf.collate(corpus, mf.recipe("ernie-sat-waveform", epoch=epoch), ["a"])["masked_pos"].sum() == count
