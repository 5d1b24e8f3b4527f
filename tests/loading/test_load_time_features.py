"""Features that are computed as a batch is loaded."""

import json
import pickle

import numpy as np
import pytest
import soundfile
import soxr

import melfeed as mf
from melfeed.corpus.statistics import Statistics

HALF = {"type": "volume_perturbation", "lower": 0.5, "upper": 0.5, "dbunit": False}
SLOW = {"type": "speed_perturbation", "ratios": [0.8]}
HIFIGAN = mf.preset("hifigan")


def wave(count, seed=0):
    """Noise that int16 holds exactly."""
    return (np.random.default_rng(seed).integers(-8000, 8000, count) / 32768).astype(np.float32)


def recordings(rate=22050, frontend=None, **fields):
    items = [{"id": f"u{k}", "tokens": [1, 2], "audio": wave(9000 - 1000 * k, k), "rate": rate} for k in range(2)]
    items = [item | {name: make(item["audio"]) for name, make in fields.items()} for item in items]
    return mf.from_items(items, frontend=frontend)


def aligned(name):
    def frames(audio):
        return mf.preset(name)(audio, 22050).shape[0]

    by_token = dict.fromkeys(["tones", "pitch", "energy"], lambda _: [1, 2])
    return recordings(text=lambda _: "hi", durations=lambda audio: [3, frames(audio) - 3], **by_token)


@pytest.mark.parametrize(
    ("recipe", "key"),
    [
        *[(name, "speech") for name in ("tacotron2", "transformer-tts", "fastspeech2", "ernie-sat")],
        *[("speedyspeech", "feats"), ("mtts", "mels"), ("asr", "input1"), (mf.recipe(fields=["mel"]), "mel")],
    ],
)
def test_each_recipe_gets_the_presets_mel(recipe, key):
    batch = next(iter(mf.Loader(aligned("vocos"), recipe, features="vocos", batch_size=2, train=False)))
    np.testing.assert_array_equal(batch[key][0], mf.preset("vocos")(wave(9000), 22050))


def test_deepvoice3_gets_both_spectra_of_the_augmented_audio():
    recipe, grid = mf.recipe("deepvoice3", downsample_step=1, replace_pronunciation_prob=0), mf.preset("deepvoice3")
    batch = mf.collate(aligned("deepvoice3"), recipe, [0], transforms=[SLOW], train=True)
    mel, _, linear = grid.analyze(soxr.resample(wave(9000), 0.8, 1), 22050, linear=True)
    np.testing.assert_array_equal(batch["mel"][0, :, 0, 1 : 1 + len(mel)].T, mel)
    np.testing.assert_array_equal(batch["linear"][0, :, 0, 1 : 1 + len(mel)].T, linear)


def test_waveform_steps_come_before_the_frontends_preset_and_the_rest_after():
    frontend = mf.Frontend(preset=HIFIGAN, statistics={"mel": Statistics([1] * 80, [4] * 80)})
    corpus = recordings(48000, frontend, mel=lambda _: np.zeros((5, 80)))
    steps = [np.flip, HALF, np.negative]
    expected = -HIFIGAN(soxr.resample(wave(9000)[::-1] / 2, 48000, 22050), 22050)
    batch = mf.collate(corpus, "tacotron2", [0], transforms=steps, train=True)
    np.testing.assert_allclose(batch["speech"][0], (expected - 1) / 4, atol=1e-6)
    assert mf.collate(corpus, "tacotron2", [0], transforms=steps)["speech"].shape == (1, len(expected), 80)
    assert mf.collate(corpus, "tacotron2", [0], transforms=[np.negative])["speech"].shape == (1, 5, 80)


def test_a_pipelines_own_preset_places_functions_before_it_and_takes_any_rate():
    batch = mf.collate(recordings(16000), "tacotron2", [0], transforms=[np.flip, HIFIGAN])
    np.testing.assert_array_equal(batch["speech"][0], HIFIGAN(wave(9000)[::-1], 16000))


def test_vits_gets_the_audio_that_its_spectrum_came_from():
    batch = mf.collate(recordings(48000), "vits", [0], transforms=[SLOW, HALF], train=True)
    expected = soxr.resample(soxr.resample(wave(9000), 0.8, 1) / 2, 48000, 22050)
    np.testing.assert_array_equal(batch["speech"][0], expected)
    np.testing.assert_array_equal(batch["feats"][0], mf.preset("vits").linear(expected, 22050))


def test_a_vocoders_windows_come_from_the_augmented_audio():
    (batch,) = mf.Loader(recordings(16000), "vocoder", transforms=[{"type": "speed_perturbation"}], batch_size=2)
    for mel, audio in zip(batch["mel"], batch["audio"], strict=True):
        np.testing.assert_allclose(HIFIGAN(audio, 22050)[2:-2], mel[2:-2], atol=1e-3)


@pytest.fixture
def manifest(tmp_path):
    soundfile.write(tmp_path / "a.wav", wave(9000), 8000)
    sound = {"name": "input1", "feat": "a.wav", "filetype": "sound", "shape": [9000, 1]}
    line = {"utt": "a", "input": [sound], "output": [{"name": "target1", "tokenid": "1 2", "shape": [2, 9]}]}
    (tmp_path / "manifest.jsonl").write_text(json.dumps(line))
    return mf.open(tmp_path / "manifest.jsonl")


@pytest.mark.parametrize(
    ("recipe", "key", "options", "gain"),
    [
        ("asr", "input1", {"features": "kaldi"}, 1),
        ("asr", "input1", {"transforms": [HALF]}, 0.5),
        ("tacotron2", "speech", {"transforms": [HALF], "features": "kaldi"}, 0.5),
    ],
)
def test_a_manifests_int16_sound_keeps_its_scale(manifest, recipe, key, options, gain):
    (batch,) = mf.Loader(manifest, recipe, max_frames=111, **options)
    np.testing.assert_array_equal(batch[key][0], mf.preset("kaldi")(wave(9000) * gain, 8000))


def test_waveform_models_keep_their_samples(manifest):
    batch = mf.collate(manifest, "asr", [0], transforms=[HALF, {"type": "wav_process"}], train=True)
    np.testing.assert_array_equal(batch["input1"][0, :, 0], wave(9000) / 2)
    batch = mf.collate(recordings(), mf.recipe(fields=["tokens", "audio"]), [0], transforms=[HALF], train=True)
    np.testing.assert_array_equal(batch["audio"][0], wave(9000) / 2)


def test_a_custom_recipes_steps_stay_on_its_frames_field():
    recipe = mf.recipe(fields=["codes", "mel"], frames="codes")
    batch = mf.collate(recordings(codes=lambda _: [1, 2]), recipe, [0], features=HIFIGAN, transforms=[np.negative])
    assert batch["codes"].tolist() == [[-1, -2]]
    np.testing.assert_array_equal(batch["mel"][0], HIFIGAN(wave(9000), 22050))


def halving(x):
    return x[::2]


halving.max_length = lambda lengths: (lengths + 1) // 2
FITTED = mf.Frontend(preset=HIFIGAN, statistics={"mel": Statistics([0] * 80, [1] * 80)})


@pytest.mark.parametrize(
    ("corpus", "recipe", "options", "message"),
    [
        (aligned("hifigan"), "fastspeech2", {"transforms": [SLOW]}, "aligned with: durations"),
        (aligned("hifigan"), "ernie-sat-waveform", {"transforms": [SLOW]}, "aligned with: durations"),
        (aligned("hifigan"), mf.recipe(fields=["mel", "durations"]), {"transforms": [SLOW]}, "with: durations"),
        (recordings(), "vits", {"transforms": [halving], "features": "vits"}, "aligned with: audio"),
        (recordings(mel=lambda _: [[0.0]]), "vocoder", {"transforms": [halving]}, "aligned with: audio"),
        (recordings(frontend=FITTED), "asr", {"features": "tacotron2"}, r"statistics of mel in framing \('torch' and"),
        (
            recordings(frontend=mf.Frontend(preset=HIFIGAN), durations=lambda _: [1, 2]),
            "mtts",
            {"features": mf.preset("hifigan", hop_length=128)},
            r"durations in hop_length \(128 and 256\)",
        ),
        (aligned("hifigan"), "ernie-sat-waveform", {"features": "hifigan"}, "the recipe's options"),
        (recordings(), "asr", {"features": "whisper", "transforms": [{"type": "fbank_kaldi"}]}, "Keep one"),
        (recordings(), mf.recipe(fields=["audio"]), {"features": "kaldi"}, "reads neither"),
        (mf.from_items([{"id": "a", "tokens": [1], "mel": [[0.0]]}]), "asr", {"transforms": [HALF]}, "only mel"),
        (mf.from_items([{"id": "a", "tokens": [1], "audio": [0.0]}]), "asr", {"features": "kaldi"}, "unknown rate"),
    ],
)
def test_contradictions_are_refused_at_once(corpus, recipe, options, message):
    with pytest.raises(mf.MelfeedError, match=message):
        mf.Loader(corpus, recipe, batch_size=2, **options)


def test_audio_too_short_for_a_frame_is_named():
    corpus = mf.from_items([{"id": "blip", "tokens": [1], "audio": wave(100), "rate": 16000}])
    with pytest.raises(mf.MelfeedError, match=r"blip.*too short"):
        list(mf.Loader(corpus, "asr", features="kaldi", batch_size=1))


def test_a_state_holds_the_preset():
    def loader(**settings):
        return mf.Loader(recordings(), "asr", features=mf.preset("kaldi", **settings), batch_size=1)

    loader().load_state_dict(state := loader().state_dict())
    with pytest.raises(mf.MelfeedError, match="features"):
        loader(fmin=40).load_state_dict(state)


def test_worker_processes_can_be_given_the_collate_function(need):
    need("torch")
    loader = mf.Loader(recordings(), "vits", transforms=[SLOW], batch_size=2)
    (expected,), parts = loader, loader.dataloader_parts()
    loader.set_epoch(0)
    batch = pickle.loads(pickle.dumps(parts["collate_fn"]))(next(iter(parts["batch_sampler"])))
    np.testing.assert_array_equal(batch["feats"], expected["feats"])
