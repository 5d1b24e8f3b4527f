"""What each model's batch holds, declared on shared primitives for padding, masks and positions."""

from typing import Any

from melfeed.errors import unknown_choice
from melfeed.options import check_keywords
from melfeed.recipes.asr import Asr
from melfeed.recipes.base import Recipe
from melfeed.recipes.deepvoice3 import DeepVoice3
from melfeed.recipes.ernie_sat import ErnieSat, ErnieSatWaveform
from melfeed.recipes.mtts import Mtts
from melfeed.recipes.singing import Singing
from melfeed.recipes.synthesis import FastSpeech2, SpeedySpeech, Tacotron2, TransformerTTS, Vits

__all__ = ["RECIPES", "Asr", "FastSpeech2", "Recipe", "Singing", "SpeedySpeech", "recipe"]

_KINDS: tuple[type[Recipe], ...] = (
    *(Tacotron2, TransformerTTS, SpeedySpeech, FastSpeech2, Vits),
    *(DeepVoice3, Mtts, ErnieSat, ErnieSatWaveform, Singing, Asr),
)
RECIPES = {kind.name: kind for kind in _KINDS}


def recipe(name: str | Recipe, **options: Any) -> Recipe:
    """A model's recipe, with its options. Wherever a recipe is taken, so is its bare name.

    >>> recipe("fastspeech2", normalize=False)
    FastSpeech2(normalize=False, multi_speaker=None)
    """
    if isinstance(name, Recipe) and not options:
        return name
    if not isinstance(name, str) or name not in RECIPES:
        raise unknown_choice("recipe", name, RECIPES)
    check_keywords(name, RECIPES[name], options)
    return RECIPES[name](**options)
