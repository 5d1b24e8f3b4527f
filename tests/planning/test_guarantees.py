"""What holds for every plan, judged from the batches alone."""

import warnings
from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import melfeed as mf
from melfeed.errors import OptionError
from melfeed.planning.cutting import Lengths
from melfeed.planning.planner import Planner, settings_of
from melfeed.planning.ranks import share


@st.composite
def problems(draw):
    """Lengths, and any settings that suit them."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    count, longest = draw(st.integers(1, 8) | st.integers(30, 120)), draw(st.sampled_from([3, 60, 2000]))
    frames, tokens = rng.integers(0, longest, count), rng.integers(0, 30, count)
    order = draw(st.sampled_from(["buckets", "buckets", "similar", "input", "output", "shuffle", "sequential"]))
    room = st.integers(1, 9)
    limits = {
        "batch_size": room,
        "max_frames": room.map(lambda n: n * 2 * longest),
        "max_tokens": room.map(lambda n: n * 30),
        "batch_frames_inout": room.map(lambda n: n * (longest + 30)),
    }
    names = ["batch_size"] if order == "similar" else draw(st.lists(st.sampled_from(list(limits)), min_size=1))
    options = {name: draw(limits[name]) for name in names}
    optional = {"seed": st.integers(0, 9), "costliest_first": st.booleans()}
    if "max_frames" in options:
        optional["quadratic_frames"] = st.just(longest)
    if order == "buckets":
        optional["mixing"] = st.sampled_from([0, 0.5, 3, 100])
    elif order != "similar" and options.get("batch_size") != 1:
        optional["min_batch_size"] = st.just(2)
    if order in ("input", "output"):
        optional["shortest_first"] = st.booleans()
    if order != "similar" and "batch_size" in options:
        optional["max_length_in"] = st.just(longest // 2)
    options |= draw(st.fixed_dictionaries({"order": st.just(order)}, optional=optional))
    return frames, tokens, rng.integers(0, 3, count) if draw(st.booleans()) else None, options


def check_limits(batches, frames, tokens, categories, options):
    for batch in batches:
        size, longest, most = len(batch), frames[batch].max(), tokens[batch].max()
        extra = longest**2 // options["quadratic_frames"] if "quadratic_frames" in options else 0
        assert options.get("min_batch_size", 1) <= size <= options.get("batch_size", size)
        assert size * (longest + extra) <= options.get("max_frames", np.inf)
        assert size * most <= options.get("max_tokens", np.inf)
        assert size * (longest + most) <= options.get("batch_frames_inout", np.inf)
        assert categories is None or len(set(categories[batch])) == 1


def rows_of(batches):
    return Counter(row for batch in batches for row in batch.tolist())


def unless_impossible(function, *arguments, **options):
    try:
        with warnings.catch_warnings(action="ignore" if options.get("min_batch_size") else "error"):
            return function(*arguments, **options)
    except OptionError as error:
        if "cannot be met" not in str(error) and "cannot be split" not in str(error):
            raise
        return assume(False)


@settings(max_examples=120)
@given(problems(), st.integers(1, 5), st.sampled_from(["once", "weights", "num_batches"]))
def test_exactly_once_with_equal_steps_and_held_limits(problem, world_size, kind):
    frames, tokens, categories, options = problem
    weights = 0.6 + np.arange(len(frames)) % 3 if kind == "weights" else None
    given = {"categories": categories, "weights": weights, "num_batches": 3 if kind == "num_batches" else None}
    steps = set()
    for epoch in (0, 1, 40):
        arguments = {"epoch": epoch, **given, **options}
        whole = unless_impossible(mf.plan, frames, tokens, **arguments)
        ranks = [
            unless_impossible(mf.plan, frames, tokens, rank=rank, world_size=world_size, **arguments)
            for rank in range(world_size)
        ]
        delivered = [batch for own in ranks for batch in own]
        check_limits(delivered, frames, tokens, categories, options)
        steps |= set(map(len, ranks))
        assert rows_of(delivered) == rows_of(whole)
        if kind == "once":
            assert rows_of(whole) == Counter(range(len(frames)))
        elif kind == "weights":
            assert rows_of(whole).total() == round(np.cumsum(weights)[-1])
        else:
            assert len(whole) <= 3
            assert max(rows_of(whole).values()) == 1
    assert len(steps) == 1


@settings(max_examples=250)
@given(problems(), st.lists(st.tuples(st.integers(1, 7), st.floats(0, 1)), max_size=5))
def test_any_chain_of_resumes_delivers_each_row_once(problem, stops):
    frames, tokens, categories, options = problem
    planner = unless_impossible(Planner, Lengths(frames, tokens, categories=categories), settings_of(**options))
    batches, least, position, delivered = planner.epoch(0), options.get("min_batch_size", 1), 0, []
    for world_size, fraction in [*stops, (1, 1.0)]:
        left = batches.after(position).sizes
        if (left // least).sum() < -(-len(left) // world_size) * world_size:
            continue  # too few rows for these ranks
        shares = [share(batches, rank, world_size, "split", least, position) for rank in range(world_size)]
        (steps,) = {len(own.batches) for own in shares}
        if stop := round(fraction * steps):
            delivered += [batch for own in shares for batch in own.batches[:stop]]
            (position,) = {own.positions[stop - 1] for own in shares}
    check_limits(delivered, frames, tokens, categories, options)
    assert rows_of(delivered) == Counter(range(len(frames)))


@given(st.lists(st.sampled_from([1, 1, 1, 2, 5, 19]), min_size=2, max_size=14), st.integers(2, 6))
def test_a_resume_inside_a_split_tail_on_the_same_ranks_changes_nothing(sizes, world_size):
    frames = np.repeat([19 // size for size in sizes], sizes)
    batches = mf.plan(frames, max_frames=19, order="sequential")
    for rank in range(world_size):
        whole = unless_impossible(share, batches, rank, world_size, "split")
        for step, position in enumerate(whole.positions.tolist(), 1):
            rest = share(batches, rank, world_size, "split", position=position).batches
            assert [batch.tolist() for batch in rest] == [batch.tolist() for batch in whole.batches[step:]]


def dealt(count, world_size, **options):
    arguments = {"batch_size": 4, "order": "sequential", "world_size": world_size, **options}
    return [[batch.tolist() for batch in mf.plan([1] * count, rank=rank, **arguments)] for rank in range(world_size)]


def test_only_the_fewest_final_batches_are_split():
    assert dealt(20, 3) == [[[0, 1, 2, 3], [12, 13, 14, 15]], [[4, 5, 6, 7], [16, 17]], [[8, 9, 10, 11], [18, 19]]]


def test_the_remainder_can_be_dropped_or_repeated():
    assert dealt(10, 2, remainder="drop") == [[[0, 1, 2, 3]], [[4, 5, 6, 7]]]
    assert dealt(10, 2, remainder="repeat") == [[[0, 1, 2, 3], [8, 9]], [[4, 5, 6, 7], [0, 1, 2, 3]]]


def test_fewer_rows_than_ranks_is_refused_with_the_remedy():
    with pytest.raises(OptionError, match=r"world_size=3 .* 2 utterances .* remainder='drop' or 'repeat'"):
        dealt(2, 3)


def test_a_short_last_batch_borrows_rows_and_repeats_them_only_if_asked():
    assert dealt(9, 1, min_batch_size=2) == [[[0, 1, 2, 3], [5, 6, 7], [8, 4]]]
    with pytest.raises(OptionError, match="top_up=True"):
        dealt(9, 1, min_batch_size=4)
    ((*full, last),) = dealt(9, 1, min_batch_size=4, top_up=True)
    assert full == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert last[0] == max(last) == 8
    assert len(set(last)) == 4


def test_no_rows_make_no_batches():
    assert list(mf.plan([], max_frames=10, world_size=2, epoch=3)) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_frames": None}, "give max_frames, max_tokens or batch_size"),
        ({"max_frames": 6}, "max_frames=6 .* row 1 needs 7. Raise it to 7"),
        ({"max_frames": 9, "quadratic_frames": 7}, "row 1 needs 14"),
        ({"max_frames": 1.5}, "max_frames=1.5"),
        ({"max_tokens": 5}, "token counts"),
        ({"frames": [1, -2]}, "frames=.* whole numbers"),
        ({"frames": [1.5, 2]}, "frames=.* whole numbers"),
        ({"frames": [float("nan")]}, "frames=.* whole numbers"),
        ({"frames": [[1], [2, 3]]}, "frames=.* flat list"),
        ({"tokens": [1]}, "tokens has 1 entries, but frames has 2"),
        ({"weights": ["a", "b"]}, "weights=.* numbers"),
        ({"weights": [3, -1]}, "least weight is -1"),
        ({"weights": [0.1, 0.1]}, "their sum 0.2"),
        ({"weights": [1e30, 1]}, "their sum 1e"),
        ({"categories": [None, 1]}, "categories=.* labels"),
        ({"sizes": (80,)}, r"sizes=\(80,\)"),
        ({"mixng": 2}, "Did you mean 'mixing'"),
        ({"mixing": 2, "order": "shuffle"}, "needs order='buckets'"),
        ({"costliest_first": "no"}, "True or False"),
        ({"top_up": True}, "min_batch_size"),
        ({"rank": 2, "world_size": 2}, "rank=2 must be below world_size=2"),
        ({"remainder": "pad"}, "remainder='pad'"),
        ({"epoch": -1}, "epoch=-1"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(OptionError, match=message):
        mf.plan(**{"frames": [3, 7], "max_frames": 100, **options})
