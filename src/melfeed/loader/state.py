"""A Loader's saved position."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from melfeed.errors import OptionError, listing
from melfeed.loader.identity import DIGEST, Identity
from melfeed.options import whole

_KIND, _VERSION = "melfeed loader state", 1  # a release that plans other batches takes the next version


def saved(epoch: int, position: int, identity: Identity) -> dict[str, Any]:
    """The state after `position` utterances of the epoch's order were delivered, by all ranks together."""
    values = deepcopy(identity.values)
    return {"format": _KIND, "version": _VERSION, "epoch": epoch, "position": position, "identity": values}


def restored(state: Any, identity: Identity) -> tuple[int, int]:
    """The epoch and position of a state, if it was saved by a Loader with this identity."""
    if not (isinstance(state, Mapping) and state.get("format") == _KIND and isinstance(state.get("identity"), Mapping)):
        raise OptionError(f"state={state!r:.80} is not what `Loader.state_dict` returns.")
    if whole("version", state.get("version")) > _VERSION:
        raise OptionError(f"the state has version {state['version']}; this release reads {_VERSION}. Upgrade melfeed.")
    then, now = state["identity"], identity.values
    names = [name for name in {**now, **then} if then.get(name) != now.get(name)]
    if names:
        differences = listing([_difference(name, then.get(name), now.get(name)) for name in names])
        raise OptionError(
            f"this Loader differs from the one that saved the state in {differences}. "
            "Make it as it was, or start an epoch afresh with `set_epoch`."
        )
    return whole("epoch", state.get("epoch"), 0), whole("position", state.get("position"), 0)


def _difference(name: str, then: object, now: object) -> str:
    if any(str(value).startswith(DIGEST) for value in (then, now)):
        return f"{name} (not the same)"
    was, is_now = ("the default" if value is None else repr(value) for value in (then, now))
    return f"{name} (was {was}, is {is_now})"
