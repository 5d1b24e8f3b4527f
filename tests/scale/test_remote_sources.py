import gzip
import io
import json
import os
import pickle
import threading
import time
import traceback
from pathlib import Path

import cloudpickle
import layouts
import numpy as np
import pytest
import soundfile
from bucket import PASSING_FAULTS
from samples import aligned_items, assert_same, write_textgrid
from typer.testing import CliRunner

import melfeed as mf
from melfeed.cli import app
from melfeed.corpus.columns import file_stamp
from melfeed.errors import DataError, OptionError, StorageError
from melfeed.io import remote, remote_files
from melfeed.io.audio import audio_info, read_audio
from melfeed.io.textgrid import read_intervals

GOLDEN = Path(__file__).parents[1] / "golden"


def is_sound(request):
    return request.key.endswith((".wav", ".flac", ".ogg"))


def assert_same_corpus(found, expected):
    assert found.ids == expected.ids
    for one, other in zip(found, expected, strict=True):
        assert_same(one, other)


def both(layout, bucket, tmp_path, count=4):
    folder = layouts.written(layout, tmp_path / "corpus", count)
    return folder, bucket.upload(folder, "corpus")


@pytest.mark.parametrize("layout", layouts.MANIFESTS + layouts.TREES)
def test_a_folder_at_a_url_is_the_same_corpus(layout, bucket, tmp_path):
    folder, url = both(layout, bucket, tmp_path)
    local, found = mf.open(folder), mf.open(url + "/")
    assert not any(map(is_sound, bucket.log))
    asked = [request.key.removeprefix("corpus/") for request in bucket.log if request.method != "LIST"]
    assert asked[0] == "melfeed.json"
    assert all((folder / name).is_file() for name in asked[1:])
    assert len(set(asked)) == len(asked)
    assert [request.key for request in bucket.log if request.method == "LIST" and "corpus" in request.key] == [
        "corpus/"
    ]
    bucket.log.clear()
    assert all(found.table.columns["audio"].stamp(row) for row in range(len(found)))
    assert_same_corpus(found, local)
    assert [request.method for request in bucket.log] == ["GET"] * 4
    np.testing.assert_array_equal(found.lengths("audio"), local.lengths("audio"))
    assert_same_corpus(pickle.loads(pickle.dumps(found.select([1]))), local.select([1]))
    assert_same(pickle.loads(cloudpickle.dumps(found.table.part(np.array([3]), found.fields))).item(0), local[3])


@pytest.mark.parametrize(
    ("layout", "name"),
    [(layouts.ljspeech, "metadata.csv"), (layouts.nemo, "manifest.json"), (layouts.kaldi, "wav.scp")],
)
def test_a_manifest_at_a_url_and_a_root_at_one(layout, name, bucket, tmp_path):
    folder, url = both(layout, bucket, tmp_path)
    expected = mf.from_items(mf.open(folder))
    assert_same_corpus(mf.open(f"{url}/{name}"), expected)
    (folder / "wavs").rename(tmp_path / "gone")
    assert_same_corpus(mf.open(folder / name, root=url), expected)
    assert not [request for request in bucket.log if request.method == "HEAD"]


def test_a_local_manifest_of_urls_needs_no_listing(bucket, tmp_path):
    folder, url = both(layouts.table, bucket, tmp_path)
    bucket.fail("403", when=lambda request: request.method == "LIST")
    files = [f"{url}/wavs/u{k:04d}.wav" for k in range(4)]
    manifests = {
        "cuts.jsonl": [layouts.cut(k, file, "url") for k, file in enumerate(files)],
        "nemo.json": [{"audio_filepath": file} for file in files],
        "wav.scp": [f"u{k:04d} {file}" for k, file in enumerate(files)],
    }
    for name, rows in manifests.items():
        (tmp_path / name).write_bytes(layouts.lines(rows))
        audio = mf.open(tmp_path / name)["u0002"]["audio"]
        np.testing.assert_array_equal(audio[:8000], soundfile.read(folder / "wavs" / "u0002.wav", 8000)[0])
    assert [request.method for request in bucket.log] == ["GET"] * 3
    assert file_stamp(files[0]) not in (0, file_stamp(files[1]))
    assert len(mf.from_items([{"id": "a", "audio": files[0]}])[0]["audio"]) == 9600


def test_a_reader_who_may_not_list_opens_a_manifest(bucket, tmp_path):
    folder, url = both(layouts.table, bucket, tmp_path)
    bucket.fail("403", when=lambda request: request.method == "LIST" or not (tmp_path / request.key).is_file())
    assert_same_corpus(mf.open(f"{url}/list.csv"), mf.open(folder))
    assert_same_corpus(mf.open(f"{url}/list.csv", root=url), mf.open(folder))
    with pytest.raises(StorageError, match="credentials"):
        mf.open(url)


SIGNED = {
    "nemo.json": lambda url, k: {"audio_filepath": url, "text": f"clip {k}"},
    "list.csv": lambda url, k: "audio,text\n" * (k == 0) + f"{url},clip {k}",
    "list.txt": lambda url, k: f"{url}|clip {k}",
    "cuts.jsonl": lambda url, k: layouts.cut(k, url, "url"),
}


@pytest.mark.parametrize("name", SIGNED)
def test_a_secret_in_a_url_reaches_no_message_store_report_or_export(name, bucket, tmp_path, capfd):
    folder, _ = both(layouts.table, bucket, tmp_path)
    bucket.write("corpus/wavs/u0001.wav", b"not audio")
    bucket.write("corpus/wavs/u0002.wav", layouts.sound(0))  # a copy, which is a warning that names its file
    home = f"{os.environ['AWS_ENDPOINT_URL']}/{bucket.name}/data".replace("://", "://ann:hunter1@")
    urls = {k: f"{home}/corpus/wavs/u{k:04d}.wav?Signature=a/hunter2.b" for k in (0, 1, 2, 9)}
    bucket.write(name, layouts.lines(SIGNED[name](url, k) for k, url in urls.items()))
    corpus, out = mf.open(source := f"{home}/{name}?Signature=hunter3"), tmp_path / "out"
    assert corpus.ids == ["u0000", "u0001", "u0002", "u0009"]
    np.testing.assert_array_equal(corpus[0]["audio"][:8000], mf.open(folder)[0]["audio"][:8000])
    findings = mf.check(source)
    assert [finding.id for finding in findings if finding.severity == "error"] == ["u0001", "u0009"]
    said = [findings, mf.info(corpus), corpus._repr_html_()]
    for call in (lambda: corpus[1], lambda: corpus.lengths("audio"), lambda: mf.open(source, format="kaldi")):
        with pytest.raises(mf.MelfeedError) as caught:
            call()
        said.append("".join(traceback.format_exception(caught.value, limit=0)))
    assert len(mf.prepare(corpus, out / "store", recipe="tacotron2", max_rejected=0.5).left_out) == 2
    corpus.select([0]).save(out / "saved")
    mf.export(corpus.select([0]), out / "export", "lhotse")
    for command in (["report", source, "-o", str(out / "report.html")], ["check", source], ["info", source]):
        said.append(CliRunner().invoke(app, command).output)
    assert "u0009.wav" in (out / "report.html").read_text()
    assert "hunter" not in repr(said) + repr(capfd.readouterr())
    files = [file for file in out.rglob("*") if file.is_file()]
    contents = {file: (gzip.decompress if file.suffix == ".gz" else bytes)(file.read_bytes()) for file in files}
    assert not [file for file, content in contents.items() if b"hunter" in content]


def test_a_secret_stays_out_of_a_malformed_line_s_finding(bucket, tmp_path):
    rows = [f"{os.environ['AWS_ENDPOINT_URL']}/a.wav?Signature=hunter2|{text}" for text in ("a", "b", "c|d")]
    (tmp_path / "list.txt").write_bytes(layouts.lines(rows))
    with pytest.raises(DataError, match=r"(?s)line 3.*line 2") as caught:
        mf.open(tmp_path / "list.txt")
    assert "hunter" not in str(caught.value)
    with pytest.raises(StorageError, match="credentials are not taken from a URL") as caught:
        mf.open(f"s3://ann:hunter2@{bucket.name}/corpus")
    assert "hunter" not in str(caught.value)


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


@pytest.mark.parametrize("kind", ["features", "computed", "mixed"])
def test_a_loader_fetches_recordings_ahead_and_only_so_far(kind, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("melfeed.loader.reading_ahead._BYTES", 16 * 4 * 10_000)  # about sixteen recordings
    folder, url = both(layouts.table, bucket, tmp_path, 40)

    def loader(source):
        corpus, options = mf.open(source), {"features": "hifigan"} if kind != "computed" else {}
        if kind == "computed":
            corpus = corpus.with_field("mel", lambda item: item["audio"][::100, None] / item["rate"], version="1")
        if kind == "mixed":
            corpus = mf.mix([corpus.select(range(20)), mf.open(source).select(range(20, 40))])
        return mf.Loader(corpus, mf.recipe(fields=["mel"]), batch_size=2, threads=1, **options)

    far = loader(url)
    len(far)
    bucket.log.clear()
    batches = iter(far)
    first = next(batches)
    assert wait_for(lambda: len(bucket.log) >= 16)
    assert len(bucket.log) <= 16 + 2 * 4  # and those of the batches in the making
    for found, expected in zip([first, *batches], loader(folder), strict=True):
        assert_same(dict(found), dict(expected))
    assert len(bucket.log) <= 40


def test_reading_in_turn_has_many_requests_in_flight(bucket, tmp_path):
    folder, url = both(layouts.table, bucket, tmp_path, 11)
    local, corpus, together, note = mf.open(folder), mf.open(url), threading.Barrier(8), bucket._note
    bucket._note = lambda request: (request.key < "corpus/wavs/u0003" or together.wait(30), note(request))[1]
    bucket.log.clear()
    assert_same_corpus(corpus, local)
    assert len(bucket.log) == 11


def test_prepare_costs_one_request_a_recording_and_sees_a_change(bucket, tmp_path):
    folder, url = both(layouts.ljspeech, bucket, tmp_path)
    expected = mf.prepare(mf.open(folder), tmp_path / "local", recipe="tacotron2")
    assert_same_corpus(mf.prepare(mf.open(url), tmp_path / "store", recipe="tacotron2"), expected)
    assert len(list(filter(is_sound, bucket.log))) == 4
    bucket.log.clear()
    bucket.write("corpus/wavs/u0002.wav", layouts.sound(9))  # of the same size
    changed = mf.prepare(mf.open(url), tmp_path / "store", recipe="tacotron2")
    assert [request.key for request in bucket.log if is_sound(request)] == ["corpus/wavs/u0002.wav"]
    assert not np.array_equal(changed[2]["mel"], expected[2]["mel"])


def test_check_info_export_and_load_time_features(bucket, tmp_path):
    folder = layouts.written(layouts.nemo, tmp_path / "corpus", 6)
    (folder / "wavs" / "u0004.wav").unlink()
    (folder / "wavs" / "u0005.wav").write_bytes(layouts.sound(5)[:5000])
    url = bucket.upload(folder, "corpus")
    found, expected = ([str(finding) for finding in mf.check(source)] for source in (url, folder))
    assert [line.replace(url, str(folder)) for line in found] == [line.replace("./other/../", "") for line in expected]
    assert "no such file" in "".join(found)
    assert "cut short" in "".join(found)
    assert mf.info(mf.open(url)) == mf.info(mf.open(folder)) | {"source": url}
    far, near = (mf.open(source).select(range(4)) for source in (url, folder))
    batches = (
        next(iter(mf.Loader(corpus, mf.recipe(fields=["mel"]), batch_size=4, features="hifigan")))
        for corpus in (far, near)
    )
    assert_same(*map(dict, batches))
    bucket.log.clear()
    mf.export(mf.open(url).select(range(4)), tmp_path / "out", "kaldi")
    assert [request.key for request in bucket.log].count("corpus/wavs/u0000.wav") == 1
    np.testing.assert_array_equal(mf.open(tmp_path / "out")["u0002"]["audio"], near["u0002"]["audio"])


@pytest.mark.parametrize("fault", [*PASSING_FAULTS, "403"])
def test_an_outage_is_blamed_on_no_utterance(fault, bucket, tmp_path, monkeypatch):
    folder, url = both(layouts.nemo, bucket, tmp_path, 2)
    seen = set()
    if fault != "403":
        bucket.fail(fault, when=lambda request: request not in seen and not seen.add(request))
    assert_same_corpus(corpus := mf.open(url), mf.open(folder))
    monkeypatch.setattr(remote, "PATIENCE", 0.01)
    bucket.fail(fault, when=is_sound)
    for call in (mf.check, mf.info, lambda corpus: mf.prepare(corpus, tmp_path / "store", recipe="tacotron2")):
        with pytest.raises(StorageError, match=r"u000\d\.wav"):
            call(pickle.loads(pickle.dumps(corpus)))


@pytest.mark.parametrize(("kind", "subtype"), [("WAV", "PCM_16"), ("WAV", "FLOAT"), ("FLAC", "PCM_16"), ("NIST", None)])
def test_a_header_and_a_part_of_a_long_recording_are_read_by_range(kind, subtype, bucket, monkeypatch):
    monkeypatch.setattr(remote_files, "SMALL", 100_000)
    url = bucket.write("a", content := layouts.sound(0, kind, seconds=120, subtype=subtype))
    assert audio_info(url) == (120 * layouts.RATE, layouts.RATE, 1)
    assert bucket.log == [("GET", "a", (0, 32768))]
    expected = soundfile.read(io.BytesIO(content), dtype="float32")[0]
    np.testing.assert_array_equal(read_audio(url, start=900_000, stop=920_000).samples, expected[900_000:920_000])
    assert sum(end - start for _, _, (start, end) in bucket.log) < len(content) / 4
    np.testing.assert_array_equal(read_audio(url).samples, expected)
    bucket.fail("403", when=lambda request: request.range[0] > 0)
    with pytest.raises(StorageError):  # even from inside libsndfile
        read_audio(url, start=900_000, stop=920_000)


def test_headers_are_asked_for_once(bucket, tmp_path):
    corpus = mf.open(both(layouts.table, bucket, tmp_path, 20)[1])
    bucket.log.clear()
    assert corpus.table.columns["rate"].take(corpus.rows).tolist() == [layouts.RATE] * 20
    assert corpus.lengths("audio").tolist() == [9600 + 160 * (k % 7) for k in range(20)]
    assert len(bucket.log) == 20


def test_a_long_manifest_streams_and_a_long_listing_has_pages(bucket, monkeypatch):
    monkeypatch.setattr(remote_files, "SMALL", 100_000)
    rows = [{"audio_filepath": f"{k}.wav", "text": "é" * 50} for k in range(3000)]
    corpus = mf.open(bucket.write("m.json", "\n".join(json.dumps(row, ensure_ascii=False) for row in rows).encode()))
    assert corpus.ids == [str(k) for k in range(3000)]
    assert corpus.table.columns["text"].labels[1] == ["é" * 50]
    for k in range(1001):
        bucket.write(f"many/{k:04d}", b"")
    bucket.log.clear()
    bucket.fail("500", times=1, when=lambda _: len(bucket.log) == 2)
    assert list(remote.sizes(f"{bucket.url}/many")) == [f"{k:04d}" for k in range(1001)]
    assert len(bucket.log) == 3


def test_labels_and_other_filesystems(bucket, tmp_path):
    write_textgrid(tmp_path / "grids" / "a.TextGrid", [(0, 0.5, "b")])
    url = bucket.upload(tmp_path / "grids", "grids")
    assert repr(read_intervals(f"{url}/a.TextGrid")) == repr(read_intervals(tmp_path / "grids" / "a.TextGrid"))
    for name, content in layouts.librispeech(range(3)).items():
        remote.put(f"memory://{bucket.name}/{name}", content)
    local = mf.open(layouts.written(layouts.librispeech, tmp_path / "tree", 3))
    assert_same_corpus(mf.open(f"memory://{bucket.name}"), local)


@pytest.mark.parametrize("name", ["vits", "asr_mat_compressed", "singing_rules"])
def test_layouts_of_arrays_say_what_to_do(name, bucket):
    with pytest.raises(OptionError, match="only from a local disk"):
        mf.open(bucket.upload(GOLDEN / name / "corpus", name) + "/dump" * (name == "vits"))


def test_other_mistakes_say_what_to_do(bucket, tmp_path):
    for layout in layouts.CONTAINERS:
        with pytest.raises(mf.MelfeedError, match="local disk"):
            mf.open(bucket.upload(layouts.written(layout, tmp_path / layout.__name__), layout.__name__))
    mf.export(mf.from_items(aligned_items(2)), tmp_path / "arks", "kaldi")
    url = bucket.upload(tmp_path / "arks", "arks")
    (tmp_path / "arks").rename(tmp_path / "gone")
    with pytest.raises(DataError, match=r"\.ark: only recordings, manifests and labels"):
        mf.open(url)[0]
    with pytest.raises(DataError, match="nothing: No such file"):
        mf.open(f"{bucket.url}/nothing")
    with pytest.raises(StorageError, match="bucket does not exist"):
        mf.open("s3://no-such-bucket/corpus")
    with pytest.raises(OptionError, match="AWS_ENDPOINT_URL"):
        mf.open(url, storage_options={"anon": True})
    with pytest.raises(OptionError, match="must be on a local disk"):
        mf.export(mf.open(url), f"{bucket.url}/out", "kaldi")


def test_the_command_keeps_urls_whole(bucket, tmp_path):
    folder, url = both(layouts.ljspeech, bucket, tmp_path)
    (folder / "wavs").rename(tmp_path / "gone")
    for arguments in ([url], [str(folder), "--root", url]):
        result = CliRunner().invoke(app, ["info", *arguments, "--json"])
        assert json.loads(result.stdout)["fields"]["audio"]["unreadable"] == 0
