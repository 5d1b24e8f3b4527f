"""Paths from another machine that lead to one file here, because the folders that told them apart are gone."""

import os
from functools import partial
from itertools import takewhile

import pyarrow.compute as pc

from melfeed.formats.gathering import Arrow, mapped, repeats
from melfeed.io.paths import PathResolver
from melfeed.io.urls import exists

SAME_FILE = "{!r} and {!r} lead to the same file here. Keep their folders, and pass root= for the one above them."
_MOST_TRIED = 100  # pairs, since each costs a search of the disk


def namesakes(paths: Arrow, resolver: PathResolver) -> dict[int, str]:
    """The fault of some such rows. Only a corpus whose first recording has moved is searched."""
    first = (paths[0].as_py() or "") if len(paths) else ""
    found = resolver.resolve(first) if first else ""
    if found == first or not exists(found) or found.endswith(os.path.normpath(first)):
        return {}
    steps = zip(reversed(first.replace("\\", "/").split("/")), reversed(found.split("/")), strict=False)
    depth = len(list(takewhile(lambda pair: pair[0] == pair[1], steps)))  # of the tail that is still the same
    tail = rf"^.*[/\\]((?:[^/\\]+[/\\]){{{min(max(depth - 1, 0), 100)}}}[^/\\]+)$"
    different = pc.unique(paths.drop_null())
    later, earlier = repeats(mapped(partial(pc.replace_substring_regex, pattern=tail, replacement=r"\1"), different))
    faults = {}
    for one, other in zip(different.take(later[:_MOST_TRIED]), different.take(earlier[:_MOST_TRIED]), strict=True):
        names = one.as_py(), other.as_py()
        spelt_apart = len({os.path.normpath(name.replace("\\", "/")) for name in names}) > 1
        if spelt_apart and (file := resolver.resolve(names[0])) == resolver.resolve(names[1]) and exists(file):
            faults[pc.index(paths, one).as_py()] = SAME_FILE.format(*names)
    return faults
