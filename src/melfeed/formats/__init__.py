"""One module for each layout on disk. Each gives the same `Corpus`."""

from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

from melfeed import plugins
from melfeed.corpus.corpus import Corpus
from melfeed.errors import DataError, OptionError, listing, unknown_choice
from melfeed.formats import (
    asr,
    audiofolder,
    commonvoice,
    deepvoice3,
    huggingface,
    kaldi,
    lhotse,
    librispeech,
    libritts,
    ljspeech,
    mtts,
    nemo,
    paddlespeech,
    singing,
    store,
    table,
    vctk,
    webdataset,
    wenet,
)
from melfeed.formats.problems import Problems
from melfeed.io.remote import Refused
from melfeed.io.remote_files import opening
from melfeed.io.urls import Listings, Url, place_of
from melfeed.options import check_keywords, is_url

_GROUP = "melfeed.formats"


class Format(Protocol):
    """What a layout's module holds. `read(path, root, problems, *, options)` returns a `Table`.

    It may also hold a `GENERALITY`, from 0: of the layouts that a path fits, the least general is chosen.
    """

    LOOKS_LIKE: str

    def recognise(self, path: Path) -> bool: ...
    @property
    def read(self) -> Any: ...


FORMATS: Mapping[str, Format] = {
    "store": store,
    "ljspeech": ljspeech,
    "deepvoice3": deepvoice3,
    "mtts": mtts,
    "paddlespeech": paddlespeech,
    "asr": asr,
    "singing": singing,
    "kaldi": kaldi,
    "nemo": nemo,
    "lhotse": lhotse,
    "wenet": wenet,
    "webdataset": webdataset,
    "librispeech": librispeech,
    "libritts": libritts,
    "vctk": vctk,
    "commonvoice": commonvoice,
    "audiofolder": audiofolder,
    "table": table,
    "huggingface": huggingface,
}
# The others read arrays or archives by position, from local files.
_AT_URLS = (
    *("ljspeech", "kaldi", "nemo", "lhotse", "wenet", "librispeech", "libritts", "vctk", "commonvoice"),
    *("audiofolder", "table", "huggingface"),
)


def open(
    path: str | PathLike[str], format: str | None = None, root: str | PathLike[str] | None = None, **options: Any
) -> Corpus:
    """Open a store, or a corpus in any known layout. Arrays and recordings stay in their files.

    `path` may also be a Hugging Face `Dataset` or `DatasetDict`. It and `root` may be URLs, such as s3://bucket/lj.

    The layout is recognised unless `format` names it. `root` is where the files that a manifest names are now.
    A malformed manifest is an error here; a missing or damaged file is one only when it is read.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "metadata.csv").write_text("LJ001|In 1450.|In fourteen fifty.")
    ...     open(folder)
    <Corpus of 1 utterances: text, audio, rate>
    """
    corpus, problems = read(path, format, root, **options)
    problems.raise_any()
    return corpus


@opening()
def read(
    path: str | PathLike[str], format: str | None = None, root: str | PathLike[str] | None = None, **options: Any
) -> tuple[Corpus, Problems]:
    """What can be read of a corpus, and what is wrong with the rest."""
    layout = plugins.chosen(_GROUP, format, FORMATS)
    if format is not None and layout is None:
        raise unknown_choice("format", format, [*FORMATS, *plugins.names(_GROUP)])
    if "storage_options" in options:
        raise OptionError(
            "storage_options is not taken, so that workers need nothing sent to them. Set the provider's own "
            "configuration or fsspec's, such as AWS_PROFILE, AWS_ENDPOINT_URL or FSSPEC_S3_ANON=true."
        )
    home, problems = None if root is None else place_of("root", root), Problems()
    if format in (None, "huggingface") and huggingface.is_dataset(path):
        check_keywords("Dataset", huggingface.read_dataset, options)
        return Corpus(huggingface.read_dataset(path, home, problems, **options)), problems
    place = place_of("path", path)
    try:
        if isinstance(place, Url):
            if format in (None, "store") and _is_remote_store(place):  # before any listing
                check_keywords("store", store.read, options)
                return Corpus(store.read(place, home, problems, **options)), problems
            Listings.current.add_tree(place)
        place.stat()
        if home and (not isinstance(home, Url) or home.can_be_listed()):
            home.stat()
        if format is None:
            format, layout = _recognised(place)
        if is_url(place) and format not in _AT_URLS:
            raise OptionError(
                f"{place} is in the layout {format!r}, which is read only from a local disk. Copy it to one, or "
                "`save` it as a store where it is local and upload that."
            )
        check_keywords(format, layout.read, options)
        found = layout.read(place, home, problems, **options)
        return found if isinstance(found, Corpus) else Corpus(found), problems
    except OSError as error:
        raise DataError(f"{error.filename or place}: {error.strerror or error}. Check the path.") from None


def _is_remote_store(url: Url) -> bool:
    """A signed URL is of one file. And to a reader who may not list a bucket, a missing file is a forbidden one."""
    with suppress(Refused):
        return "?" not in url and store.recognise(url)
    return False


def _recognised(path: Path) -> tuple[str, Format]:
    if not is_url(path) and store.recognise(path):  # whatever else lies in its folder
        return "store", store
    added = () if is_url(path) else plugins.names(_GROUP)  # they are promised a Path
    layouts = {name: plugins.chosen(_GROUP, name, FORMATS) for name in (*FORMATS, *added)}
    ranks = {name: getattr(layout, "GENERALITY", 0) for name, layout in layouts.items() if layout is not store}
    for rank in sorted(set(ranks.values())):
        names = [name for name in ranks if ranks[name] == rank and layouts[name].recognise(path)]
        if len(names) == 1:
            return names[0], layouts[names[0]]
        if names:
            raise OptionError(f"{path} fits several layouts: {listing(names)}. Name one with format=.")
    found = f" It holds {listing(sorted(file.name for file in path.iterdir())) or 'nothing'}." if path.is_dir() else ""
    known = "".join(f"\n  {name}: {layout.LOOKS_LIKE}" for name, layout in layouts.items())
    raise OptionError(f"{path} is in no layout that melfeed recognises.{found} Name one with format=:{known}")
