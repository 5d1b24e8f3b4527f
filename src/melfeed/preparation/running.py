"""One pass of `prepare` over the utterances: cut the new work into tasks, and run those that no earlier run ended."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice

import numpy as np
import xxhash

from melfeed.chance import keys_of
from melfeed.corpus.findings import MISALIGNED, UNREADABLE, Finding
from melfeed.corpus.padding import Integers
from melfeed.corpus.store.saving import is_at_hand
from melfeed.corpus.store.writer import RECEIPT, StoreWriter
from melfeed.errors import DataError, StorageError
from melfeed.preparation.job import Job
from melfeed.preparation.outcome import Outcome
from melfeed.preparation.reuse import Earlier, keys_of_rows, reusable
from melfeed.preparation.tasks import NEW, Ready, Receipt, Task, read_receipt
from melfeed.spreading import Spread
from melfeed.threads import core_count, ordered_map

_AHEAD = 16  # utterances for each core: enough to stay busy while a file is written
_FEWEST_ROWS, _MOST_ROWS, _TASKS = 16, 1024, 32  # a small job is cut into about so many
_SHOWN = 10

Advance = Callable[[int], None]


class Run:
    """Writes a job's new arrays, with `spread` or else on threads, and keeps those that the store already has."""

    def __init__(self, job: Job, writer: StoreWriter, earlier: Earlier, threads: int, spread: Spread | None) -> None:
        threads *= bool(job.derived) or not is_at_hand(map(job.table.columns.get, job.copied))
        self._job, self._writer, self._earlier, self._threads, self._spread = job, writer, earlier, threads, spread
        self._keys = keys_of_rows(job, earlier, threads)
        self._sources, self._kept = reusable(job, self._keys, earlier)
        self._settings = job.task_settings().encode()

    def write(self, max_rejected: float, advance: Advance) -> Outcome:
        job, total, new = self._job, len(self._job.rows), np.flatnonzero(~self._kept.all(axis=1))
        outcome = Outcome(job, self._earlier, self._keys, self._sources, self._kept)
        advance(total - len(new))
        runs = list(_cut(job, new))
        tasks = list(map(self._task, runs))
        ended = [(left := self._receipt(task)) is not None and not _wrongly_left_out(task, left) for task in tasks]
        with closing(self._receipts([t for t, done in zip(tasks, ended, strict=True) if not done], advance)) as fresh:
            for positions, task, has_ended in zip(runs, tasks, ended, strict=True):
                receipt = (self._receipt(task) or task()) if has_ended else next(fresh)
                if self._spread and not has_ended and (reason := _wrongly_left_out(task, receipt)):
                    raise StorageError(
                        f"a worker could not read what this machine can ({reason}). Every worker must see the corpus "
                        "and the alignments at the same paths. Mend that and run again: finished work is kept."
                    )
                outcome.add(positions, receipt)
                outcome.resumed += len(positions) * has_ended
                advance(len(positions) * bool(has_ended or self._spread))
                if len(outcome.left_out) / total > max_rejected or len(outcome.left_out) == total:
                    raise _too_many(outcome.left_out, int(positions[-1]) + 1, total, max_rejected)
        return outcome

    def _task(self, positions: Integers) -> Task:
        """Its receipt is named by all that its files depend on."""
        job, earlier, keys = self._job, self._earlier.table, self._keys[positions]
        lengths, ids = np.full(keys.shape, NEW), job.table.ids.subset(job.rows[positions])
        for place, name in enumerate(job.arrays):
            if earlier and (has := self._kept[positions, place]).any():
                lengths[has, place] = earlier.arrays(name).lengths(self._sources[positions[has]])
        inputs = b"".join([self._settings, ids.offsets.tobytes(), ids.data, keys.tobytes(), lengths.tobytes()])
        receipt = RECEIPT.format(xxhash.xxh3_128_hexdigest(inputs))
        return Task(job, job.rows[positions], lengths, self._writer.claim, receipt)

    def _receipt(self, task: Task) -> Receipt | None:
        """What an earlier run left of this very task, if all its files are still there."""
        writer = self._writer
        if task.receipt not in writer.files or not (receipt := read_receipt(writer.folder, task.receipt)):
            return None
        files = (entry for pieces in receipt["files"].values() for piece in pieces for entry in piece["files"])
        return receipt if all(map(writer.has, files)) else None

    def _receipts(self, tasks: Sequence[Task], advance: Advance) -> Generator[Receipt]:
        if self._spread:
            self._writer.share()
            return self._spread(task.alone() for task in tasks)
        return _on_threads(tasks, self._threads, advance)


def _wrongly_left_out(task: Task, receipt: Receipt) -> str | None:
    """Why another run or machine left out a row that can be used here and now. Two rows speak for all."""
    faults = [fault for fault in receipt["left_out"] if fault[1] in (UNREADABLE, MISALIGNED)]
    usable = (reason for place, _, reason in faults[:1] + faults[1:][-1:] if isinstance(task.derive(place), Ready))
    return next(usable, None)


def _cut(job: Job, positions: Integers) -> Iterator[Integers]:
    """Runs of positions. Ids decide where they end, so one utterance more or less leaves most runs as they were."""
    size = min(max(2 ** (len(positions) // _TASKS).bit_length() // 2, _FEWEST_ROWS), _MOST_ROWS)
    start = 0
    while len(positions) - start > size * 3 // 2:
        last = positions[start + size // 2 : start + size * 3 // 2]
        end = start + size // 2 + int(keys_of(job.table.ids.take(job.rows[last]), 0).argmin()) + 1
        yield positions[start:end]
        start = end
    if start < len(positions):
        yield positions[start:]


def _on_threads(tasks: Sequence[Task], threads: int, advance: Advance) -> Generator[Receipt]:
    """Threads share out utterances, not tasks, so a small corpus uses all cores and a large one little memory."""

    def derive(item: tuple[Task, int]) -> Ready | DataError:
        return item[0].derive(item[1])

    def counted(results: Iterable[Ready | DataError]) -> Iterator[Ready | DataError]:
        for result in results:
            advance(1)
            yield result

    items = ((task, place) for task in tasks for place in range(len(task.rows)))
    with closing(ordered_map(derive, items, threads=threads, ahead=threads + _AHEAD * core_count())) as results:
        for task in tasks:
            yield task.finish(counted(islice(results, len(task.rows))))


def _too_many(left_out: list[Finding], tried: int, total: int, max_rejected: float) -> DataError:
    lines = "".join(f"\n  {finding}" for finding in left_out[:_SHOWN])
    return DataError(
        f"{len(left_out):,} of the first {tried:,} utterances cannot be used, and "
        f"max_rejected={max_rejected:g} allows {int(max_rejected * total):,} of all {total:,}. Nothing was stored. "
        f"Mend them, or raise max_rejected (--max-rejected) to leave them out.{lines}"
    )
