import base64
import io
import pickle
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from bucket import PASSING_FAULTS
from samples import aligned_items, assert_same

import melfeed as mf
from melfeed.corpus.store import field_writer
from melfeed.corpus.store.cache import Cache
from melfeed.errors import DataError, StorageError
from melfeed.io import remote

COUNT = 24


@pytest.fixture
def local(tmp_path, monkeypatch):
    """A store whose mels are large, and whose other fields are small."""
    monkeypatch.setattr(field_writer, "SHARD_BYTES", 200_000)
    mf.prepare(mf.from_items(aligned_items(COUNT, bins=513)), tmp_path / "store", recipe="fastspeech2", quiet=True)
    return tmp_path / "store"


@pytest.fixture
def url(local, bucket):
    return bucket.upload(local, "store")


def loader_of(source, **options):
    return mf.Loader(mf.open(source, **options), "fastspeech2", batch_size=4)


def assert_same_epoch(loader, local):
    expected = loader_of(local)
    expected.set_epoch(loader.epoch)
    for found, batch in zip(loader, expected, strict=True):
        assert_same(found, batch)


def is_mel(request):
    return request.key.startswith("store/mel-")


def test_a_request_for_each_large_row_and_each_small_file(url, local, bucket):
    loader = loader_of(url)
    assert [request.key[:11] for request in bucket.log] == ["store/melfe", "store/melfe", "store/index"]
    bucket.log.clear()
    assert_same_epoch(loader, local)
    assert {request.method for request in bucket.log} == {"GET"}
    ranges = [request.range for request in bucket.log if is_mel(request)]
    assert sorted(end - start for start, end in ranges) == sorted(i["mel"].nbytes for i in aligned_items(COUNT, 513))
    small = [path.name for name in ("tokens", "durations", "pitch", "energy") for path in local.glob(f"{name}-*")]
    assert Counter(r.key.removeprefix("store/") for r in bucket.log if not is_mel(r)) == Counter(small)
    bucket.log.clear()
    assert_same_epoch(loader, local)
    assert len(bucket.log) == len(list(filter(is_mel, bucket.log))) == COUNT


def test_rows_are_fetched_before_their_batch_is_asked_for(url, bucket):
    asked = threading.Semaphore(0)
    bucket.fail("500", when=lambda request: is_mel(request) and asked.release())
    batches = iter(mf.Loader(mf.open(url), "fastspeech2", batch_size=4, threads=0))
    next(batches)
    assert all(asked.acquire(timeout=20) for _ in range(COUNT))


def test_a_rank_fetches_only_its_share_and_resumes_a_local_state(url, local, bucket):
    near, far = (mf.Loader(mf.open(s), "fastspeech2", batch_size=4, rank=1, world_size=2) for s in (local, url))
    batches = iter(near)
    next(batches)
    far.load_state_dict(near.state_dict())
    for found, expected in zip(far, batches, strict=True):
        assert_same(found, expected)
    assert len(list(filter(is_mel, bucket.log))) == 8


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_every_request_fails_once(fault, url, local, bucket):
    seen = set()
    bucket.fail(fault, when=lambda request: request not in seen and not seen.add(request))
    assert_same_epoch(loader_of(url), local)


@pytest.mark.parametrize("fault", [*PASSING_FAULTS, "403"])
def test_after_an_outage_the_epoch_goes_on_from_its_state(fault, url, local, bucket, monkeypatch):
    monkeypatch.setattr(remote, "PATIENCE", 0.02)
    loader, expected, found = loader_of(url), list(loader_of(local)), []
    size = mf.open(local)[expected[3]["ids"][0]]["mel"].nbytes
    bucket.fail(fault, when=lambda request: is_mel(request) and request.range[1] - request.range[0] == size)
    with pytest.raises(StorageError, match=r"store/mel-\w+\.arrow: cannot be read"):
        found.extend(loader)
    bucket.heal()
    loader.load_state_dict(loader.state_dict())
    for one, other in zip([*found, *loader], expected, strict=True):
        assert_same(one, other)


@pytest.mark.parametrize("kind", ["index-", "mel-", "tokens-"])
@pytest.mark.parametrize("harm", ["missing", "cut", "altered"])
def test_a_damaged_object_is_named(kind, harm, url, local, bucket):
    path = min(local.glob(f"{kind}*"))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    bucket.write(f"store/{path.name}", bytes(content[: len(content) // 2] if harm == "cut" else content))
    if harm == "missing":
        remote.remove([f"{url}/{path.name}"])
    with pytest.raises(DataError, match=path.name):
        list(loader_of(url))


def test_the_other_calls_take_a_url(url, local, tmp_path):
    far, near = mf.open(url), mf.open(local)
    assert mf.check(url, "fastspeech2") == mf.check(local, "fastspeech2")
    assert mf.info(far) == mf.info(near) | {"source": url}
    assert mf.Frontend.load(url) == near.frontend
    assert_same(pickle.loads(pickle.dumps(far))[5], near[5])
    far.save(tmp_path / "copy")
    assert_same_epoch(loader_of(tmp_path / "copy"), local)


@contextmanager
def served(local, handler):
    """A store's URL at a web server, with a password."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=local.parent)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://ann:hunter2@127.0.0.1:{server.server_port}/store"
        finally:
            server.shutdown()


def test_a_web_server_s_password_is_sent_and_never_shown(local, bucket, caplog):  # the fixture clears any proxy
    failures = [503]

    class Guarded(SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers["Authorization"] != "Basic " + base64.b64encode(b"ann:hunter2").decode():
                return self.send_error(401)
            if failures:
                return self.send_error(failures.pop())
            if "Range" not in self.headers or not (path := Path(self.translate_path(self.path))).is_file():
                return super().send_head()
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            part = path.read_bytes()[int(first) : int(last) + 1 if last else None]
            self.send_response(206)
            self.send_header("Content-Length", len(part))
            self.end_headers()
            return io.BytesIO(part)

    with served(local, Guarded) as url:
        assert_same_epoch(loader_of(url), local)
        assert mf.Frontend.load(url) == mf.open(local).frontend
        max(local.glob("mel-*")).unlink()
        said = repr(mf.check(url)) + repr(mf.info(mf.open(url)))
    assert "missing" in said
    assert "hunter2" not in said + caplog.text


def test_a_web_server_that_ignores_ranges_is_refused(local, bucket):
    with served(local, SimpleHTTPRequestHandler) as url, pytest.raises(StorageError, match="requests for ranges"):
        list(loader_of(url))


def cached_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_a_cache_spares_the_next_process_all_but_the_manifest(url, local, bucket, tmp_path):
    assert_same_epoch(loader_of(url, cache=tmp_path / "cache"), local)
    bucket.log.clear()
    assert_same_epoch(loader_of(url, cache=tmp_path / "cache"), local)
    assert {request.key for request in bucket.log} == {"store/melfeed.json"}


def test_a_damaged_cache_is_fetched_again(url, local, tmp_path):
    list(loader_of(url, cache=tmp_path / "cache"))
    for number, path in enumerate(sorted(tmp_path.glob("cache/*/files/*"))):
        size = path.stat().st_size
        path.unlink()
        path.write_bytes(bytes(size // (1 + number % 2)))
    assert_same_epoch(loader_of(url, cache=tmp_path / "cache"), local)


def test_a_damaged_index_in_a_cache_that_cannot_be_written_is_not_used(url, tmp_path):
    ids = mf.open(url, cache=tmp_path / "cache").ids
    [path] = tmp_path.glob("cache/*/files/index-*")
    path.write_bytes(path.read_bytes().replace(b"u001", b"u999"))
    (path.parent / "partial").mkdir()  # so that writing fails, as on a full disk
    assert mf.open(url, cache=tmp_path / "cache").ids == ids


def test_a_cache_stays_in_its_bound_and_leaves_other_files(url, local, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "mine").write_text("kept")
    limit = cached_bytes(local) // 3
    loader = loader_of(url, cache=tmp_path / "cache", cache_gb=limit / 1e9)
    for _ in range(2):
        assert_same_epoch(loader, local)
        assert limit / 2 < cached_bytes(tmp_path / "cache") <= limit
    assert (tmp_path / "cache" / "mine").read_text() == "kept"


@pytest.mark.skipif(sys.platform != "linux", reason="only on Linux does a lock last as long as a mapping")
def test_a_cache_neither_removes_nor_copies_a_file_that_is_mapped(tmp_path):
    """Its room on the disk would stay taken, and count against no bound."""
    cache, files = Cache.at(tmp_path, 10 * 4096 / 1e9), tmp_path / "melfeed-cache" / "files"
    cache.put("small.arrow", bytes(5 * 4096))
    mapped, inode = cache.map("small.arrow"), (files / "small.arrow").stat().st_ino
    assert cache.put("small.arrow", bytes(5 * 4096))
    assert all(cache.put(f"large.arrow.{row}", bytes(4096)) for row in range(20))
    assert not cache.put("other.arrow", bytes(6 * 4096))
    assert (files / "small.arrow").stat().st_ino == inode
    del mapped
    assert cache.put("other.arrow", bytes(6 * 4096))
    assert [path.name for path in files.iterdir()] == ["other.arrow"]


def test_a_store_that_was_pruned_while_it_was_open_says_so(local):
    store = mf.open(local)
    mf.prepare(mf.from_items(aligned_items(3, bins=513)), local, recipe="fastspeech2", prune=True, quiet=True)
    with pytest.raises(DataError, match="pruned meanwhile, open it again"):
        list(store)
