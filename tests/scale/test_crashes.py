"""A writer that is killed, fills its disk, loses its bucket or meets another writer."""

import errno
import io
import itertools
import json
import multiprocessing
import os
import random
import re
import resource
import shutil
import signal
import sys
import threading
import time
import traceback

import numpy as np
import pytest
import soundfile
from samples import RATE, aligned_items, assert_same, snapshot, tone, write_recordings

import melfeed as mf
from melfeed.corpus.store import field_writer
from melfeed.errors import StorageError
from melfeed.io import remote
from melfeed.preparation import tasks

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")

COUNT = 40
POINTS = int(os.environ.get("MELFEED_TEST_POINTS", 12))  # at which each run is stopped; 1000 tries every one


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(field_writer, "SHARD_BYTES", 125_000)  # nine mels a file
    write_recordings(tmp_path, COUNT)
    return tmp_path


@pytest.fixture
def derived(monkeypatch):
    """The id of each utterance that this process derives."""
    ids, derive = [], tasks.derive
    monkeypatch.setattr(
        tasks, "derive", lambda job, row, *rest: ids.append(job.table.ids.get(row)) or derive(job, row, *rest)
    )
    return ids


def prepared(folder, store, corpus=None, **options):
    options = {"recipe": "fastspeech2", "alignments": folder / "grids", "splits": {"val": 3}, "quiet": True} | options
    return mf.prepare(corpus or mf.open(folder / "corpus"), store, **options)


def change_most(folder):
    for number in range(8, COUNT):
        soundfile.write(folder / "corpus" / "wavs" / f"c{number:03d}.wav", tone(0.5, 300 + number), RATE)


def files(store):
    return {name.name: content for name, content in snapshot(store).items() if name.name != "melfeed.lock"}


def assert_same_items(found, expected):
    for item, other in zip(found, expected, strict=True):
        assert_same(item, other)


class Scene:
    """A run that can be repeated from the same start, in `store`, and what it gives when nothing disturbs it."""

    def __init__(self, folder, kind, derived):
        self.folder, self.store, self.derived = folder, folder / "store", derived
        self.options, self.before, self.old = {"prune": kind == "pruning"}, {}, None
        if kind != "first":
            self.old = list(prepared(folder, self.store))
            shutil.copytree(self.store, folder / "before")
            self.before = files(self.store)
            change_most(folder)
        derived.clear()
        self.new, self.work, self.after = list(self.run()), len(derived), files(self.store)

    def run(self):
        return prepared(self.folder, self.store, **self.options)

    def reset(self):
        shutil.rmtree(self.store, ignore_errors=True)
        if self.before:
            shutil.copytree(self.folder / "before", self.store)

    def assert_recovers(self):
        """It is the old store, the new one or none; then a new run does the rest. Returns what that was spared."""
        left = files(self.store) if self.store.exists() else {}
        if left.get("melfeed.json") == self.after["melfeed.json"]:
            assert_same_items(mf.open(self.store), self.new)
            finished = self.work
        else:
            if self.old:
                assert left.items() >= self.before.items()
                assert_same_items(mf.open(self.store), self.old)
            else:
                with pytest.raises(mf.MelfeedError, match="unfinished store" if "melfeed.json" in left else None):
                    mf.open(self.store)
            receipts = [json.loads(content) for name, content in left.items() if re.fullmatch(r"done-\w+\.json", name)]
            finished = sum(len(receipt["measures"]) for receipt in receipts)
        self.derived.clear()
        self.run()
        assert len(self.derived) == self.work - finished
        assert files(self.store) == self.after
        return finished


@pytest.fixture(params=["first", "second", "pruning"])
def scene(request, folder, derived):
    return Scene(folder, request.param, derived)


def forked(function):
    if not (child := os.fork()):
        try:
            os._exit(function() or 0)
        finally:
            traceback.print_exc()
            os._exit(255)
    return child


def status_of(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def run_until(scene, point):
    """Die before the change to the store's folder that has this number. Failing that, return their count."""
    changes = itertools.count()

    def watch(event, arguments):
        is_change = event in ("os.rename", "os.remove", "os.mkdir") or (event == "open" and arguments[2] & os.O_CREAT)
        if is_change and str(arguments[0]).startswith(str(scene.store)) and next(changes) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    scene.run()
    return min(next(changes), 254)


def some_of(count):
    """One seeded point in each of some equal stretches."""
    rng = random.Random(count)
    return [rng.choice(part.tolist()) for part in np.array_split(np.arange(count), min(count, POINTS))]


def test_a_kill_before_any_change_to_the_folder(scene):
    scene.reset()
    count, spared = status_of(forked(lambda: run_until(scene, None))), set()
    assert 30 < count < 254
    for point in some_of(count):
        scene.reset()
        assert status_of(forked(lambda point=point: run_until(scene, point))) == -signal.SIGKILL
        spared.add(scene.assert_recovers())
    assert {0, scene.work} < spared


@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_signals_at_any_time_one_after_another(folder, derived, name):
    scene, rng = Scene(folder, "second", derived), random.Random(0)

    started = multiprocessing.get_context("fork").Semaphore(0)

    def run_for_ever():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        started.release()
        while True:
            scene.run()

    for _ in range(POINTS // 4):
        scene.reset()
        for _ in range(2):
            child = forked(run_for_ever)
            started.acquire()
            time.sleep(rng.uniform(0, 0.08))
            os.kill(child, getattr(signal, name))
            time.sleep(0.02)
            os.kill(child, signal.SIGKILL)
            status_of(child)
        scene.assert_recovers()


def test_a_disk_that_fills_at_any_file(scene, monkeypatch):
    syncs, sync, spared = [], os.fsync, set()

    def limited(descriptor):
        syncs.append(descriptor)
        if len(syncs) > room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", limited)
    room = np.inf
    scene.reset()
    scene.run()
    for point in some_of(len(syncs) - 1)[::2]:  # the last is that of the folder, which may fail
        scene.reset()
        syncs.clear()
        room = point
        with pytest.raises(StorageError, match=r"store: cannot write \(No space left on device\)"):
            scene.run()
        room = np.inf
        assert not list(scene.store.glob("*.partial"))
        spared.add(scene.assert_recovers())
    assert max(spared) > 0


@pytest.mark.parametrize("limit", [10, 1000, 100_000])
def test_a_real_limit_on_the_size_of_files(folder, derived, limit):
    def run():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        with pytest.raises(StorageError, match="File too large"):
            scene.run()

    scene = Scene(folder, "second", derived)
    scene.reset()
    assert status_of(forked(run)) == 0
    scene.assert_recovers()


def stop_at(monkeypatch, utterance, action):
    """Call `action` once, when this utterance is about to be derived."""
    derive, actions = tasks.derive, [action]

    def derive_or_stop(job, row, *rest):
        if job.table.ids.get(row) == utterance and actions:
            actions.pop()()
        return derive(job, row, *rest)

    monkeypatch.setattr(tasks, "derive", derive_or_stop)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("damage", ["cut receipt", "lost file", "cut file", "changed audio", "audio was unreadable"])
def test_finished_work_that_no_longer_holds_is_done_again(folder, monkeypatch, damage):
    store, derive = folder / "store", tasks.derive

    def unreadable(job, row, *rest):
        if row == 1 and damage == "audio was unreadable":
            raise mf.errors.DataError("c001.wav: cannot be read: Input/output error.")
        return derive(job, row, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(tasks, "derive", unreadable)
        stop_at(patch, "c039", interrupt)
        with pytest.raises(KeyboardInterrupt):
            prepared(folder, store, threads=0)
    if damage == "changed audio":
        change_most(folder)
    elif damage != "audio was unreadable":
        path = min(store.glob("done-*" if "receipt" in damage else "mel-*"))
        path.unlink() if damage == "lost file" else os.truncate(path, 100)
    prepared(folder, store)
    prepared(folder, folder / "fresh")
    assert files(store) == files(folder / "fresh")


def test_a_second_writer_is_refused_and_harms_nothing(folder, monkeypatch):
    def second():
        with pytest.raises(mf.MelfeedError, match="being written by another process"):
            mf.from_items(aligned_items()).save(folder / "store")

    statuses = []
    stop_at(monkeypatch, "c030", lambda: statuses.extend([second(), status_of(forked(second))]))
    prepared(folder, folder / "store", threads=0)
    prepared(folder, folder / "fresh")
    assert statuses == [None, 0]
    assert files(folder / "store") == files(folder / "fresh")


@pytest.mark.parametrize("where", ["disk", "bucket"])
def test_a_loader_goes_on_through_a_new_prepare_until_that_prunes(folder, request, where):
    store = folder / "store" if where == "disk" else f"{request.getfixturevalue('bucket').url}/store"
    expected = list(mf.Loader(prepared(folder, store), "fastspeech2", batch_size=4))
    begun, waiting, late = (mf.Loader(mf.open(store), "fastspeech2", batch_size=4) for _ in range(3))
    batches = iter(begun)
    first = next(batches)
    change_most(folder)
    for _ in range(2):
        prepared(folder, store, quiet=False, output=(output := io.StringIO()))
    assert "unchanged 40" in output.getvalue()
    assert_same_items([first, *batches], expected)
    assert_same_items(waiting, expected)
    pruned = prepared(folder, store, prune=True)
    with pytest.raises(mf.MelfeedError, match=r"\.arrow"):
        list(late)
    assert_same_items(pruned, prepared(folder, folder / "fresh", frontend=pruned.frontend))


def puts(bucket):
    return [request for request in bucket.log if request.method == "PUT"]


@pytest.fixture(params=["prepare", "save"])
def write(request, folder):
    corpus = mf.from_items(aligned_items(COUNT))
    return corpus.save if request.param == "save" else lambda store: prepared(folder, store)


def test_passing_faults_of_a_bucket_change_nothing(folder, bucket, write):
    write(folder / "local")
    numbers = itertools.count()
    for fault in ("500", "503", "drop", "cut", "short"):
        bucket.fail(fault, times=3, when=lambda request: next(numbers) % 11 == 0)
    assert_same_items(write(f"{bucket.url}/store"), mf.open(folder / "local"))
    assert files(bucket.download(f"{bucket.url}/store", folder / "copy")) == files(folder / "local")


def test_a_bucket_that_goes_down_at_any_write(folder, bucket, write, derived, monkeypatch):
    monkeypatch.setattr(remote, "PATIENCE", 0.02)
    write(folder / "local")
    write(f"{bucket.url}/counted")
    count, redone = len(puts(bucket)), set()
    for point in (*some_of(count - 1)[4::8], count - 1):
        bucket.log.clear()
        bucket.fail("503", when=lambda request, point=point: len(puts(bucket)) > point)
        with pytest.raises(StorageError, match="cannot be written"):
            write(url := f"{bucket.url}/store{point}")
        bucket.heal()
        with pytest.raises(mf.MelfeedError, match="unfinished"):
            mf.open(url)
        derived.clear()
        write(url)
        redone.add(len(derived))
        assert files(bucket.download(url, folder / f"copy{point}")) == files(folder / "local")
    assert 0 in redone


def test_a_manifest_that_arrives_after_its_writer_gave_up_finds_its_files(bucket, monkeypatch):
    url, swap, late = f"{bucket.url}/store", remote.swap, []
    mf.from_items(aligned_items(seed=1)).save(url)

    def interrupted(name, old, new):
        if old.rstrip() != new.rstrip():
            late.extend([name, old, new])
            raise KeyboardInterrupt
        return swap(name, old, new)

    monkeypatch.setattr(remote, "swap", interrupted)
    with pytest.raises(KeyboardInterrupt):
        mf.from_items(aligned_items()).save(url)
    assert swap(*late)
    assert_same_items(mf.open(url), mf.from_items(aligned_items()))


def manifest_write(number):
    """Picks one of the manifest's PUTs from now on: that of a new store, then the mark, and last the commit."""
    numbers = itertools.count(1)
    return lambda request: request[:2] == ("PUT", "store/melfeed.json") and next(numbers) == number


@pytest.mark.parametrize("second", ["saves the same again", "saves another"])
def test_a_manifest_that_is_overtaken_on_its_way_is_refused(bucket, second):
    url, (old, first, other) = f"{bucket.url}/store", (mf.from_items(aligned_items(seed=seed)) for seed in range(3))
    winner = other if second == "saves another" else old
    old.save(url)
    bucket.fail(lambda: winner.save(url), times=1, when=manifest_write(2))
    with pytest.raises(StorageError, match="taken over by another writer"):
        first.save(url)
    assert_same_items(mf.open(url), winner)


@pytest.mark.parametrize("number", [1, 2])
def test_a_writer_that_is_overtaken_as_it_begins_undoes_nothing(bucket, number):
    url, other = f"{bucket.url}/store", mf.from_items(aligned_items())
    bucket.fail(lambda: other.save(url), times=1, when=manifest_write(number))
    with pytest.raises(mf.MelfeedError, match="not known"):
        mf.prepare(other, url, features="nothing")
    assert_same_items(mf.open(url), other)


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_manifest_whose_reply_is_lost_is_not_taken_for_another_writer_s(bucket, tmp_path, number):
    corpus = mf.from_items(aligned_items())
    bucket.fail("mute", times=1, when=manifest_write(number))
    corpus.save(url := f"{bucket.url}/store")
    corpus.save(tmp_path / "local")
    assert files(bucket.download(url, tmp_path / "copy")) == files(tmp_path / "local")


def test_storage_without_conditional_writes_takes_a_store_twice(tmp_path):
    for seed in range(2):
        corpus = mf.from_items(aligned_items(seed=seed))
        assert_same_items(corpus.save(f"memory://{tmp_path.name}/store"), corpus)


@pytest.mark.parametrize("utterance", ["c000", "c039"])
@pytest.mark.parametrize("second", ["ends", "fails"])
def test_in_a_bucket_the_later_writer_wins_and_the_earlier_stops(folder, bucket, monkeypatch, utterance, second):
    def other():
        if second == "ends":
            prepared(folder, url, features="vocos")
        else:
            with pytest.raises(mf.MelfeedError, match="not known"):
                prepared(folder, url, features="nothing")

    stop_at(monkeypatch, utterance, other)
    with pytest.raises(StorageError, match="taken over by another writer"):
        prepared(folder, url := f"{bucket.url}/store", threads=0)
    if second == "ends":
        assert_same_items(mf.open(url), prepared(folder, folder / "local", features="vocos"))
    prepared(folder, url, features="vocos")
    prepared(folder, folder / "local", features="vocos")
    assert files(bucket.download(url, folder / "copy")) == files(folder / "local")


def test_writers_that_race_in_a_bucket_leave_one_whole_store(bucket):
    corpora, ends = [mf.from_items(aligned_items(seed=seed)) for seed in range(3)], []

    def save(number, delay):
        time.sleep(delay)
        try:
            corpora[number].save(url)
        except StorageError as error:
            ends.append(str(error))

    corpora[0].save(url := f"{bucket.url}/store")
    for delay in np.linspace(0, 0.2, POINTS // 4):
        threads = [threading.Thread(target=save, args=arguments) for arguments in [(1, 0), (2, delay)]]
        for step in ("start", "join"):
            for thread in threads:
                getattr(thread, step)()
        store = mf.open(url)
        (winner,) = (corpus for corpus in corpora if np.array_equal(corpus[0]["mel"], store[0]["mel"]))
        assert_same_items(store, winner)
    assert all("another writer" in end or "while the store was written" in end for end in ends)


@pytest.mark.parametrize("max_seconds", [None, 1])
def test_recordings_and_alignments_in_a_bucket_are_fetched_many_at_a_time(folder, bucket, monkeypatch, max_seconds):
    peek, waiting, enough = remote.peek, set(), threading.Event()

    def held(url, count):
        if url.endswith(".TextGrid"):
            waiting.add(url)
            if len(waiting) >= 12:
                enough.set()
            assert enough.wait(20)
        return peek(url, count)

    monkeypatch.setattr(remote, "peek", held)
    corpus, grids = mf.open(bucket.upload(folder / "corpus", "corpus")), bucket.upload(folder / "grids", "grids/a")
    options = {"corpus": corpus, "alignments": grids.removesuffix("a"), "max_seconds": max_seconds}
    assert_same_items(prepared(folder, folder / "store", **options), prepared(folder, folder / "local"))
    bucket.write("grids/a/c007.TextGrid", (folder / "grids" / "c007.TextGrid").read_bytes().replace(b'"c"', b'"d"'))
    bucket.log.clear()
    store = prepared(folder, folder / "store", **options)
    assert {request.key for request in bucket.log if request.method == "GET"} == {
        "corpus/wavs/c007.wav",
        "grids/a/c007.TextGrid",
    }
    assert store.frontend.vocabularies["tokens"].decode(store["c007"]["tokens"]) == ["sil", "b", "d"]
    for url in (f"{bucket.url}/corpus/store", f"{bucket.url}/grids/store"):
        with pytest.raises(mf.MelfeedError, match="inside the source"):
            prepared(folder, url, **options)


def test_one_file_of_alignments_in_a_bucket(folder, bucket):
    lines = "".join(f"c{number:03d} 1 0.1 0.4 a\n" for number in range(COUNT))
    store = prepared(folder, folder / "store", alignments=bucket.write("phones.ctm", lines.encode()))
    assert store["c039"]["durations"].tolist() == [9, 34]
    with pytest.raises(mf.MelfeedError, match="does not exist"):
        prepared(folder, folder / "store", alignments=f"{bucket.url}/nothing")
