import multiprocessing
import os
import subprocess
import sys
import threading

import pytest
from bucket import PASSING_FAULTS

from melfeed.errors import DataError, StorageError
from melfeed.io import filesystems, remote

CONTENT = bytes(range(256)) * 40


@pytest.fixture
def url(bucket):
    return bucket.write("a.bin", CONTENT)


def test_a_fetch_is_one_request(bucket, url):
    assert remote.fetch(url) == CONTENT
    assert remote.fetch(url, 10, 300) == CONTENT[10:300]
    assert remote.fetch(url, 10_000) == CONTENT[10_000:]
    assert remote.fetch(url, 7, 7) == b""
    assert bucket.log == [("GET", "a.bin", (0, None)), ("GET", "a.bin", (10, 300)), ("GET", "a.bin", (10_000, None))]


def test_put_list_and_remove(bucket, tmp_path):
    assert remote.sizes(f"{bucket.url}/x") == {}
    for name, content in {"a": b"123", "empty": b"", "deep/er/b": memoryview(b"12")}.items():
        remote.put(f"{bucket.url}/x/{name}", content)
    assert remote.sizes(f"{bucket.url}/x") == {"a": 3, "empty": 0, "deep": -1}
    assert remote.fetch(f"{bucket.url}/x/empty") == b""
    bucket.write("x/late", b"1")
    bucket.write("x/", b"")
    bucket.write("xy", b"")
    remote.remove([f"{bucket.url}/x/a", f"{bucket.url}/x/absent"])
    assert remote.sizes(f"{bucket.url}/x/") == {"late": 1, "empty": 0, "deep": -1}
    assert list(dict(remote.entries(f"{bucket.url}/x", deep=True))) == ["deep/er/b", "empty", "late"]
    assert remote.sizes(f"{bucket.url}/x/late") == {}
    assert (bucket.download(f"{bucket.url}/x/deep", tmp_path) / "er" / "b").read_bytes() == b"12"


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_passing_faults_are_retried_and_lasting_ones_blame_no_utterance(bucket, url, fault, monkeypatch):
    bucket.fail(fault, times=2)
    assert remote.fetch(url, 100, 9000) == CONTENT[100:9000]
    assert [request.method for request in bucket.log].count("GET") == 3
    bucket.fail(fault, times=1)
    assert remote.fetch(url) == CONTENT
    monkeypatch.setattr(remote, "PATIENCE", 0.1)
    bucket.fail(fault)
    with pytest.raises(StorageError, match=r"a\.bin: cannot be read in \d+ tries"):
        remote.fetch(url, 100, 9000)


@pytest.mark.parametrize("fault", ["500", "drop"])
def test_every_call_retries(bucket, fault):
    calls = [(remote.put, f"{bucket.url}/a", b"12"), (remote.sizes, bucket.url), (remote.remove, [f"{bucket.url}/a"])]
    results = []
    for function, *arguments in calls:
        bucket.fail(fault, times=2)
        results.append(function(*arguments))
    assert results == [None, {"a": 2}, None]
    assert remote.sizes(bucket.url) == {}


def test_missing_and_cut_objects_are_data_errors(bucket, url):
    with pytest.raises(DataError, match=r"b\.bin: no such file"):
        remote.fetch(f"{bucket.url}/b.bin", 0, 10)
    for start in (10_000, 20_000):
        with pytest.raises(DataError, match="cut short: 30,000 bytes are needed and it holds 10,240"):
            remote.fetch(url, start, 30_000)


def test_refusals_are_not_retried(bucket, url, monkeypatch):
    for call in (remote.fetch, remote.sizes, lambda url: remote.put(url, b"1")):
        with pytest.raises(StorageError, match="bucket does not exist"):
            call("s3://no-such-bucket/a")
    bucket.fail("403")
    with pytest.raises(StorageError, match=r"AccessDenied.*credentials"):
        remote.fetch(url)
    assert len(bucket.log) == 1
    monkeypatch.setattr(filesystems, "_connected", {})
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(StorageError, match=r"cannot be read \(NoCredentialsError"):
        remote.fetch(url)


def test_a_missing_package_names_the_extra(bucket, url, monkeypatch):
    def absent(protocol):
        raise ImportError(protocol)

    monkeypatch.setattr("fsspec.get_filesystem_class", absent)
    with pytest.raises(StorageError, match=r"melfeed\[s3\]"):
        remote.fetch(url)


@pytest.mark.parametrize("url", ["simplecache::memory://a", "zip://a::memory://b", "file:///a", "memory://a::b"])
def test_only_plain_storage_is_read(url):
    assert remote.is_url(url)
    with pytest.raises(DataError, match="this kind of URL is not read"):
        remote.fetch(url)


@pytest.mark.parametrize(("fault", "user"), [(None, "ann:hunter2"), ("403", "ann:hunter2"), ("403", "hunter2")])
def test_secrets_are_never_shown(bucket, fault, user):
    if fault:
        bucket.fail(fault)
    address = os.environ["AWS_ENDPOINT_URL"].replace("://", f"://{user}@")
    with pytest.raises((DataError, StorageError), match=r"b\.wav") as caught:
        remote.fetch(f"{address}/{bucket.name}/b.wav?Signature=hunter3")
    assert bucket.log
    assert "hunter" not in str(caught.value)
    assert caught.value.__suppress_context__


def test_all_the_pool_s_requests_are_in_flight_at_once(bucket, url):
    together = threading.Barrier(remote.THREADS)
    note = bucket._note
    bucket._note = lambda request: (together.wait(10), note(request))[1]
    found = remote.requests().map(lambda start: remote.fetch(url, start, start + 1), range(remote.THREADS))
    assert b"".join(found) == CONTENT[: remote.THREADS]
    assert len(bucket.log) == remote.THREADS


def test_the_user_s_configuration_wins(url, monkeypatch):
    import fsspec

    monkeypatch.setitem(fsspec.config.conf, "s3", {"config_kwargs": {"max_pool_connections": 3}})
    assert filesystems.filesystem(url).s3.meta.config.max_pool_connections == 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_and_its_parent_both_go_on(url):
    def works():
        assert remote.requests().submit(remote.fetch, url).result(20) == CONTENT

    works()
    child = multiprocessing.get_context("fork").Process(target=works)
    child.start()
    child.join()
    assert child.exitcode == 0
    works()


def test_unfinished_work_does_not_hold_up_the_exit():
    code = "import time; from melfeed.io import remote; [remote.requests().submit(time.sleep, 99) for _ in range(99)]"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0
