import numpy as np
import pytest
from samples import aligned_items

import melfeed as mf
from melfeed.corpus.statistics import Moments, Statistics


@pytest.fixture(scope="module")
def frontend(tmp_path_factory):
    items = (item | {"tokens": [f"ə{token}" for token in item["tokens"]]} for item in aligned_items())
    return mf.prepare(mf.from_items(items), tmp_path_factory.mktemp("store"), quiet=True).frontend


def test_it_survives_its_file(frontend, tmp_path):
    with_preset = mf.Frontend(**{**vars(frontend), "preset": mf.preset("vocos", n_mels=5)})
    with_preset.save(tmp_path / "frontend.json")
    assert mf.Frontend.load(tmp_path / "frontend.json") == with_preset
    assert with_preset.differences(frontend) == ["having a preset"]


def test_normalising_and_back(frontend):
    mels = np.concatenate([item["mel"] for item in aligned_items()])
    normalized = frontend.normalize(mels)
    np.testing.assert_allclose(normalized, (mels - mels.mean(axis=0)) / mels.std(axis=0), atol=1e-5)
    np.testing.assert_allclose(frontend.denormalize(normalized), mels, atol=1e-5)
    with pytest.raises(mf.MelfeedError, match="5 features. Put them last"):  # noqa: RUF043
        frontend.denormalize(normalized.T)


def test_encoding_and_back(frontend):
    symbols = [f"ə{token}" for token in next(aligned_items())["tokens"]]
    assert frontend.decode(frontend.encode(" ".join(symbols))) == symbols
    with pytest.raises(mf.MelfeedError, match="the symbol 'zz'"):
        frontend.encode(["zz"])
    with pytest.raises(mf.MelfeedError, match="the id 999"):
        frontend.decode([999])


@pytest.mark.parametrize("content", ["", "[]", '{"format": "other"}', '{"format": "melfeed frontend", "version": 1}'])
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / "f.json").write_text(content)
    with pytest.raises(mf.MelfeedError, match=r"f\.json"):
        mf.Frontend.load(tmp_path / "f.json")


def test_statistics_keep_their_precision_and_give_a_constant_the_deviation_one():
    values = np.stack([1e8 + np.tile([-1.0, 1.0], 50), np.full(100, -11.512925)], axis=1)
    statistics = Statistics.merged(map(Moments.of, [[values[:3], values[3:7]], [values[:0]], [values[7:]]]))
    assert statistics.deviation.tolist() == [1, 1]
    np.testing.assert_allclose(statistics.mean, [1e8, -11.512925])
