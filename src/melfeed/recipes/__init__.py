"""What each model's batch holds, declared on shared primitives for padding, masks and positions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from melfeed import plugins
from melfeed.errors import OptionError, unknown_choice
from melfeed.options import check_keywords
from melfeed.recipes.asr import Asr
from melfeed.recipes.base import Recipe
from melfeed.recipes.custom import Custom
from melfeed.recipes.deepvoice3 import DeepVoice3
from melfeed.recipes.ernie_sat import ErnieSat, ErnieSatWaveform
from melfeed.recipes.mtts import Mtts
from melfeed.recipes.singing import Singing
from melfeed.recipes.synthesis import FastSpeech2, SpeedySpeech, Tacotron2, TransformerTTS, Vits
from melfeed.recipes.vocoder import Vocoder

__all__ = ["RECIPES", "Asr", "FastSpeech2", "Recipe", "Singing", "SpeedySpeech", "recipe"]

_KINDS: tuple[type[Recipe], ...] = (
    *(Tacotron2, TransformerTTS, SpeedySpeech, FastSpeech2, Vits),
    *(DeepVoice3, Mtts, ErnieSat, ErnieSatWaveform, Singing, Asr, Vocoder),
)
RECIPES = {kind.name: kind for kind in _KINDS}


def recipe(name: str | Recipe | None = None, *, fields: Sequence[str] | None = None, **options: Any) -> Recipe:
    """A model's recipe, with its options. Wherever a recipe is taken, so is its bare name.

    With `fields` in place of a name, the recipe is your own: NAME and NAME_lengths for each array field, which
    `finish(batch)` may reshape into any dict. docs/recipes.md has its other options.

    >>> recipe("fastspeech2", normalize=False)
    FastSpeech2(normalize=False, multi_speaker=None)
    >>> recipe(fields=["tokens", "codes"]).needs
    ('tokens', 'codes')
    """
    if (name is None) == (fields is None):
        raise OptionError(f"recipe={name!r} and fields={fields!r}: give either a model's name or your own fields.")
    if fields is not None:
        check_keywords("custom recipe", Custom, options)
        options["needs"] = fields
        return Custom(**options)
    if isinstance(name, Recipe):
        if not options:
            return name
        check_keywords(name.name, type(name), options)
        return replace(name, **options)
    kind: type[Recipe] | None = plugins.chosen("melfeed.recipes", name, RECIPES)
    if kind is None:
        raise unknown_choice("recipe", name, [*RECIPES, *plugins.names("melfeed.recipes")])
    if options:
        check_keywords(str(name), kind, options)
    return kind(**options)
