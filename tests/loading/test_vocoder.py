"""The vocoder recipe's windows."""

import json

import numpy as np
import pytest

import melfeed as mf
from melfeed.corpus.statistics import Statistics
from melfeed.features.presets import PRESETS


def noise(count, seed=0):
    return np.random.default_rng(seed).uniform(-0.5, 0.5, count).astype(np.float32)


def corpus_of(name, lengths, rate=None, **frontend):
    grid = mf.preset(name)
    waves = [noise(length, k) for k, length in enumerate(lengths)]
    items = [
        {"id": f"u{k}", "audio": wave, "mel": grid(wave, grid.rate), "rate": rate or grid.rate}
        for k, wave in enumerate(waves)
    ]
    return mf.from_items(items, frontend=mf.Frontend(preset=grid, **frontend))


def start_of(window, whole):
    (start,) = np.flatnonzero((whole == window[0]).all(axis=1))
    return start


@pytest.mark.parametrize("name", PRESETS)
def test_every_window_has_the_samples_of_its_frames(name):
    grid = mf.preset(name)
    hop, origin = grid.hop_length, {"kaldi": 160, "singing": 512, "deepvoice3": -256}.get(name, 0)
    corpus, starts = corpus_of(name, [12 * hop + 37]), set()
    item = corpus[0]
    for epoch in range(50):
        batch = mf.collate(corpus, mf.recipe("vocoder", frames=8), [0], train=True, epoch=epoch)
        starts.add(start := start_of(batch["mel"][0], item["mel"]))
        np.testing.assert_array_equal(batch["mel"][0], item["mel"][start : start + 8])
        np.testing.assert_array_equal(batch["audio"][0], item["audio"][origin + start * hop :][: 8 * hop], strict=True)
        assert (batch["mel_lengths"], batch["audio_lengths"]) == (8, 8 * hop)
    whole = [t for t in range(len(item["mel"])) if 0 <= origin + t * hop <= len(item["audio"]) - hop]
    assert starts == set(whole[:-7])


@pytest.mark.parametrize("name", ["hifigan", "vocos"])
def test_a_windows_audio_gives_its_mel_again(name):
    """HiFi-GAN's and Vocos's losses rely on this, away from the window's padded edges."""
    batch, grid = mf.collate(corpus_of(name, [30_000]), "vocoder", [0], train=True), mf.preset(name)
    assert list(batch) == ["mel", "mel_lengths", "audio", "audio_lengths", "ids"]
    np.testing.assert_allclose(grid(batch["audio"][0], grid.rate)[2:30], batch["mel"][0, 2:30], atol=1e-4)


def test_windows_are_fixed_outside_training():
    corpus = corpus_of("hifigan", [30_000])
    first, second = (mf.collate(corpus, "vocoder", [0], epoch=k, seed=k)["audio"] for k in range(2))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(("name", "frames", "samples"), [("hifigan", 7, 1792), ("vocos", 8, 2000)])
def test_a_short_utterance_is_padded_with_silence(name, frames, samples):
    corpus, silence = corpus_of(name, [2000, 20_000]), np.log({"hifigan": 1e-5, "vocos": 1e-7}[name])
    batch = mf.collate(corpus, "vocoder", [0, 1], train=True)
    assert (batch["mel_lengths"].tolist(), batch["audio_lengths"].tolist()) == ([frames, 32], [samples, 8192])
    np.testing.assert_allclose(batch["mel"][0, frames:], silence, rtol=1e-6)
    np.testing.assert_array_equal(batch["audio"][0], np.pad(corpus[0]["audio"][:samples], (0, 8192 - samples)))


def test_silence_follows_statistics_and_a_presets_dynamic_range():
    corpus = corpus_of("whisper", [2000], statistics={"mel": Statistics([1] * 80, [2] * 80)})
    batch = mf.collate(corpus, mf.recipe("vocoder", normalize=True), [0])
    np.testing.assert_allclose(batch["mel"][0, 12:], (corpus[0]["mel"].max() - 2 - 1) / 2, rtol=1e-5)


def test_the_planner_counts_windows_and_ignores_lengths():
    corpus = corpus_of("hifigan", [1000 + 300 * k for k in range(48)])
    batches = list(mf.Loader(corpus, "vocoder", max_frames=32 * 12))
    assert [batch["audio"].shape for batch in batches] == [(12, 8192)] * 4
    assert all(np.ptp(corpus.rows_of(batch["ids"])) > 20 for batch in batches)


def dump(folder, extra):
    lines = []
    for k, frames in enumerate([40, 50]):
        np.save(folder / f"{k}_feats.npy", np.arange(frames, dtype=np.float32)[:, None].repeat(80, 1))
        np.save(folder / f"{k}_wave.npy", np.arange(frames * 300 + extra, dtype=np.float32) // 300 / 64)
        lines.append(json.dumps({"utt_id": str(k), "feats": f"{k}_feats.npy", "wave": f"{k}_wave.npy"}))
    (folder / "metadata.jsonl").write_text("\n".join(lines))
    return mf.open(folder / "metadata.jsonl")


@pytest.mark.parametrize(("extra", "options"), [(0, {}), (-100, {"hop_length": 300})])
def test_a_paddlespeech_dump_feeds_it(tmp_path, extra, options):
    (batch,) = mf.Loader(dump(tmp_path, extra), mf.recipe("vocoder", **options), batch_size=2)
    np.testing.assert_array_equal(batch["audio"] * 64, batch["mel"][:, :, 0].repeat(300, axis=1))


def test_audio_that_does_not_fit_the_mel_is_refused(tmp_path):
    uneven = dump(tmp_path, -7)
    for corpus, options, message in [
        (uneven, {}, "Give the recipe its hop_length"),
        (uneven, {"hop_length": 256}, "does not fit hop_length=256"),
        (corpus_of("hifigan", [9000]), {"hop_length": 300}, "preset has 256"),
        (
            corpus_of("hifigan", [9000], rate=44100),
            {},
            "u0: its audio has rate=44100, but the hifigan preset has 22050",
        ),
    ]:
        with pytest.raises(mf.MelfeedError, match=message):
            mf.Loader(corpus, mf.recipe("vocoder", **options), batch_size=2)
