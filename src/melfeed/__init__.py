"""The data layer for training speech models: any corpus to exact, tightly padded, resumable batches."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from melfeed.errors import MelfeedError, MelfeedWarning

if TYPE_CHECKING:
    from melfeed.checking import check
    from melfeed.checks.summary import info
    from melfeed.corpus.corpus import Corpus
    from melfeed.corpus.findings import Finding
    from melfeed.corpus.frontend import Frontend
    from melfeed.corpus.items import from_items
    from melfeed.features.presets import preset
    from melfeed.formats import open
    from melfeed.formats.writers import export
    from melfeed.io.sound_hdf5 import SoundHDF5
    from melfeed.loader.collation import collate
    from melfeed.loader.loader import Loader
    from melfeed.loader.mixing import mix
    from melfeed.planning.planner import plan
    from melfeed.preparation import prepare
    from melfeed.recipes import recipe
    from melfeed.report.plotting import plot
    from melfeed.transforms import pipeline

__all__ = [
    "Corpus", "Finding", "Frontend", "Loader", "MelfeedError", "MelfeedWarning", "SoundHDF5", "check", "collate",
    "export", "from_items", "info", "mix", "open", "pipeline", "plan", "plot", "prepare", "preset", "recipe",
]  # fmt: skip

# Each name's module is imported on first use, so that importing melfeed costs nothing.
_HOMES = {
    "Corpus": "corpus.corpus",
    "Finding": "corpus.findings",
    "Frontend": "corpus.frontend",
    "Loader": "loader.loader",
    "SoundHDF5": "io.sound_hdf5",
    "check": "checking",
    "collate": "loader.collation",
    "export": "formats.writers",
    "from_items": "corpus.items",
    "info": "checks.summary",
    "mix": "loader.mixing",
    "open": "formats",
    "pipeline": "transforms",
    "plan": "planning.planner",
    "plot": "report.plotting",
    "prepare": "preparation",
    "preset": "features.presets",
    "recipe": "recipes",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("melfeed")
    if name not in _HOMES:
        raise AttributeError(f"module 'melfeed' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"melfeed.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
