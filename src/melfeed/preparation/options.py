"""The options of `prepare` that shape the data, checked, and filled in from an earlier frontend."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from melfeed.corpus.fields import FRAME, TOKEN
from melfeed.errors import OptionError, unknown_choice
from melfeed.features.tracks import PitchPolicy
from melfeed.options import between, whole

_TRIM_DB = 60


@dataclass(frozen=True, kw_only=True)
class AudioPolicy:
    """What is done to a recording before its features: which channel, what peak, and what counts as silent edges."""

    channel: int | None = None
    peak: float | None = None
    trim: float | None = None

    @classmethod
    def of(
        cls, earlier: Mapping[str, Any], channel: int | str | None, peak: float | None, trim: float | None
    ) -> AudioPolicy:
        """None keeps the earlier setting. "mix" and False turn one off."""
        given: dict[str, Any] = dict(earlier)
        if channel is not None:
            given["channel"] = None if channel == "mix" else whole("channel", channel, 0)
        if peak is not None:
            given["peak"] = between("peak", peak, 0, 1) if peak else None
        if trim is not None:
            given["trim"] = between("trim", _TRIM_DB if trim is True else trim, 1, 200) if trim else None
        return cls(**given)


def track_settings(
    name: str, earlier: Mapping[str, Any], given: Mapping[str, Any] | None, by_token: bool
) -> dict[str, Any]:
    """The settings of pitch or energy. Their `level` is by token where there are durations, unless it is given."""
    usual = {"level": TOKEN if by_token else FRAME, **(asdict(PitchPolicy()) if name == "pitch" else {})}
    if not isinstance(given or {}, Mapping):
        raise OptionError(f"{name}={given!r} must be a dict, with any of {', '.join(usual)}.")
    settings = {**usual, **earlier, **(given or {})}
    for option, value in settings.items():
        if option not in usual:
            raise unknown_choice(f"{name} option", option, usual)
        if isinstance(usual[option], bool) and not isinstance(value, bool):
            raise OptionError(f"{name} option {option}={value!r} must be True or False.")
        if isinstance(usual[option], float):
            settings[option] = between(f"{name} option {option}", value, 0)
    if settings["level"] not in (TOKEN, FRAME):
        raise unknown_choice(f"{name} option level", settings["level"], (TOKEN, FRAME))
    if settings["level"] == TOKEN and not by_token:
        raise OptionError(f"{name} by token needs alignments=. Give them, or pass {name}={{'level': 'frame'}}.")
    return settings


def pitch_policy(settings: Mapping[str, Any]) -> PitchPolicy:
    return PitchPolicy(**{option.name: settings[option.name] for option in fields(PitchPolicy)})


def checked_unknown(unknown: object) -> str | dict[str, str] | None:
    """What replaces unknown symbols: one symbol, or a table."""
    if isinstance(unknown, Mapping) and all(isinstance(part, str) for pair in unknown.items() for part in pair):
        return dict(unknown)
    if unknown is None or (isinstance(unknown, str) and unknown):
        return unknown
    raise OptionError(f"unknown={unknown!r:.60} must be one symbol, or a dict from symbol to symbol ('' drops it).")
