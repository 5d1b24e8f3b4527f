"""Common Voice: a language's folder, with `train.tsv`, `dev.tsv`, `test.tsv` and `clips`."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from melfeed.corpus.table import Table
from melfeed.errors import OptionError
from melfeed.formats.delimited import delimited_blocks, header_in
from melfeed.formats.gathering import TEXT
from melfeed.formats.problems import Problems
from melfeed.formats.sheet import Sheet, typed
from melfeed.formats.sniffing import head
from melfeed.io.paths import PathResolver

LOOKS_LIKE = "a language's folder with clips and train.tsv, or one such .tsv"
GENERALITY = 1

_SPLITS = ("train", "dev", "test")


def recognise(path: Path) -> bool:
    return any(header_in(head(file).split("\n"), _is_header) for file in _tables(path))


def read(path: Path, root: Path | None, problems: Problems, *, encoding: str = "utf-8") -> Table:
    """A folder gives its three splits or, if they are empty, `validated.tsv`. Open any other table by its name."""
    if not (files := _tables(path)):
        raise OptionError(f"{path} has no train.tsv or validated.tsv. Open a language's folder, or one of its tables.")
    sheet = Sheet.of_files(path, problems, {f: delimited_blocks(f, problems, encoding, _is_header) for f in files})
    if len(files) > 1:
        sheet.columns["split"] = pa.array([file.stem for file in files], TEXT).take(np.asarray(sheet.origins))
    sheet.rename("text", "sentence")
    sheet.rename("speaker", "client_id")
    sheet.identify_by(paths := sheet.texts("path", needed=True))
    for name in {"up_votes", "down_votes"} & sheet.columns.keys():
        sheet.columns[name] = typed(sheet.columns[name])
    folder = root or files[0].parent
    return sheet.table(paths, PathResolver(folder / "clips", folder), source=path if path.is_dir() else None)


def _is_header(names: list[str]) -> bool:
    return {"client_id", "path", "sentence"} <= set(names)


def _tables(path: Path) -> list[Path]:
    def filled(*names: str) -> list[Path]:
        return [file for name in names if "\n" in head(file := path / f"{name}.tsv").strip()]

    return filled(*_SPLITS) or filled("validated") if path.is_dir() else [path]
