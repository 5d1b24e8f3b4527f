"""What an export says of its fields where its layout has no place for it: their axes and types, and the frontend."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from melfeed.corpus.columns import Texts
from melfeed.corpus.documents import parsing, read_document, write_document
from melfeed.corpus.fields import Field
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.table import Table
from melfeed.formats.sniffing import head

FRONTEND = "frontend.json"
_FILE, _KIND, _VERSION = "fields.json", "melfeed fields", 1


class Declarations(NamedTuple):
    """`texts` are the fields that hold strings, even where those spell numbers."""

    fields: Mapping[str, Field]
    frontend: Frontend | None
    texts: frozenset[str] = frozenset()

    def apply(self, table: Table) -> Table:
        """The table with its fields as they were declared, and in their order."""
        known = {name: field for name, field in self.fields.items() if name in table.columns}
        columns = {name: table.columns[name] for name in {**known, **table.columns}}
        fields = {name: known.get(name, table.fields[name]) for name in columns}
        return Table.of(table.ids, columns, fields, frontend=self.frontend, source=table.source)


def fields_in(document: Mapping[str, Any]) -> dict[str, Field]:
    return {name: Field(**field) for name, field in document["fields"].items()}


def write_declarations(folder: Path, table: Table, names: Iterable[str]) -> None:
    wanted = set(names)
    fields = {name: asdict(field) for name, field in table.fields.items() if name in wanted}
    texts = [name for name in fields if isinstance(table.columns[name], Texts)]
    write_document(folder / _FILE, _KIND, _VERSION, {"fields": fields, "texts": texts})


def declarations_in(folder: Path) -> Declarations | None:
    """None unless the folder is one of melfeed's exports."""
    if _KIND not in head(file := folder / _FILE):
        return None
    frontend = Frontend.load(folder / FRONTEND) if (folder / FRONTEND).exists() else None
    with parsing(file):
        document = read_document(file, _KIND, _VERSION)
        return Declarations(fields_in(document), frontend, frozenset(document["texts"]))
