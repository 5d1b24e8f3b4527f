"""The figures of `info` in words, for the terminal and the report."""

from typing import Any

from melfeed.errors import listing


def duration(hours: float) -> str:
    """
    >>> duration(23.92), duration(0.05), duration(0.001)
    ('23.9 h', '3.0 min', '3.6 s')
    """
    return f"{hours:,.1f} h" if hours >= 1 else f"{hours * 60:.1f} min" if hours >= 1 / 60 else f"{hours * 3600:.1f} s"


def _size(count: int) -> str:
    power = min(4, (len(str(count)) - 1) // 3)
    return f"{count / 1000**power:.{min(power, 1)}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def _counts(counts: dict[str, int]) -> str:
    return listing([f"{name} ({count:,})" for name, count in counts.items()], 6)


def facts(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Names and values."""
    rows = [("utterances", f"{summary['utterances']:,}")]
    if seconds := summary["seconds"]:
        each = "{min:.2f} to {max:.2f} s each, median {median:.2f}".format(**seconds)
        rows.append(("length", f"{duration(summary['hours'])}: {each}"))
    if speakers := summary["speakers"]:
        rows.append(("speakers", f"{len(speakers):,}: {_counts(dict(sorted(speakers.items(), key=lambda s: -s[1])))}"))
    rows.append(("splits", _counts(summary["splits"])))
    if grid := summary["preset"]:
        rows.append(("preset", "{name}: {rate} Hz, hop {hop_length}, {n_mels} mels".format(**grid)))
    if summary["vocabularies"]:
        rows.append(("vocabulary", _counts(summary["vocabularies"])))
    for name, field in summary["fields"].items():
        if field.get("unreadable"):
            rows.append(("unreadable", f"{name} ({field['unreadable']:,}); `melfeed check` says why"))
    rows += [("note", note) for note in summary["notes"]]
    return rows + [("left out", f"{len(summary['left_out']):,}")] * bool(summary["left_out"])


def field_rows(summary: dict[str, Any]) -> list[tuple[str, ...]]:
    """A table of the fields, under its header."""
    rows: list[tuple[str, ...]] = [("field", "axis", "type", "shape", "lengths", "size")]
    for name, field in summary["fields"].items():
        shape = ", ".join("length" if size is None else str(size) for size in field["shape"])
        lengths = "{min:,} to {max:,}".format(**field["lengths"]) if field.get("lengths") else ""
        size = "" if field["bytes"] is None else _size(field["bytes"])
        rows.append((name, field["axis"], field["dtype"] or "", shape and f"({shape})", lengths, size))
    return rows
