"""Deciding which fields a batch computes as it is loaded, and which its transforms act on."""

from dataclasses import replace

import numpy as np

from melfeed.corpus.columns import Column, Numbers
from melfeed.corpus.fields import FRAME, SAMPLE, array_field, rate_field
from melfeed.corpus.table import Table
from melfeed.errors import OptionError, listing
from melfeed.features.presets import Preset
from melfeed.loader.routes import Route, Routed
from melfeed.recipes import Asr, Recipe
from melfeed.recipes.ernie_sat import ErnieSatWaveform
from melfeed.transforms import Pipeline
from melfeed.transforms.spectral import Features

_SPECTRA = ("mel", "linear")
_COUNTING_FRAMES = ("durations", "align_start", "align_end", "span_bdy", "syllable_duration_raw")
_NO_STEPS = Pipeline([])


def routed(
    table: Table, recipe: Recipe, transforms: Pipeline | None, features: Preset | None, train: bool
) -> tuple[Table, list[Route]]:
    """The table with the fields that are computed from its audio, and the routes of those and of transformed ones."""
    table, chain = recipe.view(table), transforms or _NO_STEPS
    if features and isinstance(recipe, ErnieSatWaveform):  # which always computes its mel
        _require_same(features, recipe.default_preset, "the recipe's options", "Set those instead")
        features = None
    routes = _feature_routes(table, recipe, chain, features) if features or chain.takes_samples else []
    if features and not routes:
        raise OptionError(
            f"features={features.name!r} computes mel and linear from audio, but the corpus has no audio or the "
            f"{recipe.name} recipe reads neither. Open the recordings, `prepare` them with keep_audio=True, or leave "
            "features out."
        )
    for route in routes:
        table = _with_fields(table, route)
    recipe.require(table)
    made = {name for route in routes for name in route.fields}
    if chain.steps and not (chain.takes_samples and made.intersection(_SPECTRA)):
        for name in filter(lambda name: name not in made, recipe.transformed(table)):
            if name in _SPECTRA and chain.takes_samples:
                raise OptionError(f"the transforms take samples, but the corpus has only {name}. Open the recordings.")
            routes.append(Route(table, name, (name,), _NO_STEPS, None, chain))
    for route in routes:
        _require_agreement(table, recipe, route, train)
    return table, routes


def _feature_routes(table: Table, recipe: Recipe, chain: Pipeline, features: Preset | None) -> list[Route]:
    """The routes from samples to the features that the recipe reads."""
    usual = features or table.frontend.preset or recipe.default_preset
    if isinstance(recipe, Asr) and not {"mel", "audio"}.intersection(inputs := recipe.transformed(table)):
        sounds = [name for name in inputs if rate_field(name) in table.columns]
        return [_feature_route(table, name, (name,), chain, features, usual) for name in sounds]
    source = next((name for name in ("audio", "input1") if name in table.fields), None)
    if source is None or table.fields[source].axis != SAMPLE:
        return []
    future = _with_columns(table, dict.fromkeys([*_SPECTRA, "audio"], table.columns[source]))
    read, transformed = recipe.fields(future), recipe.transformed(future)
    spectra = sorted((name for name in _SPECTRA if name in read), key=lambda name: name not in transformed)
    fields = (*spectra, "audio") if "audio" in read else tuple(spectra)
    steps = chain if chain.takes_samples or set(fields).intersection(transformed) else _NO_STEPS
    return [_feature_route(table, source, fields, steps, features, usual)] if spectra else []


def _feature_route(
    table: Table, source: str, fields: tuple[str, ...], chain: Pipeline, features: Preset | None, usual: Preset
) -> Route:
    before, own, after = chain.parts()
    if features and own and not (isinstance(own, Features) and own.features == features):
        raise OptionError(f"features={features.name!r} and transform {own.label} both compute features. Keep one.")
    if isinstance(own, Features):
        return Route(table, source, fields, before, own.features, after)
    if own and set(_SPECTRA).issubset(fields):
        raise OptionError(f"transform {own.label} cannot give both mel and linear. Put a preset in its place.")
    if own:
        return Route(table, source, fields, before, None, Pipeline([own, *after.steps]))
    if not (features or table.frontend.preset) and fields[0] in _SPECTRA and fields[0] in table.columns:
        raise OptionError(
            f"the transforms take samples, so the corpus's {fields[0]} must be computed again, but no preset records "
            f"how it was made. Name one, such as features={usual.name!r}."
        )
    if rate_field(source) not in table.columns:
        raise OptionError("the corpus has audio of unknown rate. Give each item a 'rate', in Hz.")
    return Route(table, source, fields, before, usual, after)


def _with_columns(table: Table, columns: dict[str, Column]) -> Table:
    fields = {name: array_field(name) for name in columns}
    return replace(table, columns={**table.columns, **columns}, fields={**table.fields, **fields})


def _with_fields(table: Table, route: Route) -> Table:
    """The table as if it held what the route makes. A manifest's inputs keep their declarations."""
    if route.fields[0] not in _SPECTRA:
        return table
    table = _with_columns(table, {name: Routed(route, name) for name in route.fields})
    if route.preset and "rate" in table.columns:
        rates = Numbers(np.broadcast_to(route.preset.rate, len(table.ids)))
        table = replace(table, columns={**table.columns, "rate": rates})
    return replace(table, frontend=replace(table.frontend, preset=_grid(route)))


def _grid(route: Route) -> Preset | None:
    """The preset by which a route's features are made, also where a step such as fbank holds it."""
    return route.preset or getattr(route.after.parts()[1], "features", None)


def _require_agreement(table: Table, recipe: Recipe, route: Route, train: bool) -> None:
    """Refuse a route that the recipe's other fields, or the frontend's statistics, would contradict."""
    main, frontend = route.fields[0], route.table.frontend
    axes = {table.fields[main].axis}
    axes |= {FRAME, SAMPLE} if axes & {FRAME, SAMPLE} else set()
    others = [name for name in recipe.fields(table) if name not in route.fields]
    tied = [name for name in others if name in _COUNTING_FRAMES or table.fields[name].axis in axes]
    computes = route.preset is not None or main != route.source
    if computes and frontend.preset and (grid := _grid(route)):
        scaled = route.preset or getattr(recipe, "normalize", False) is not False
        statistics = [f"statistics of {name}" for name in _SPECTRA if scaled and name in frontend.statistics]
        if made_with := listing(tied + statistics):
            _require_same(grid, frontend.preset, f"the corpus's {made_with}", "Use that, or open the recordings")
    late = route.after.parts()[2] if computes else route.after
    changed = late.changes_length(train=train)
    tied += route.fields[1:] if changed else ()
    if tied and (changed or route.before.changes_length(train=train)):
        raise OptionError(
            f"the transforms change the length of {main}, which other fields of the {recipe.name} recipe are "
            f"aligned with: {listing(tied)}. Take out the step that does."
        )


def _require_same(given: Preset, own: Preset, owner: str, remedy: str) -> None:
    if differences := [f"{name} ({a!r} and {b!r})" for name, (a, b) in given.differences(own).items()]:
        raise OptionError(
            f"the features to compute ({given.name}) differ from the {own.name} preset behind {owner} in "
            f"{listing(differences, 30)}. {remedy}."
        )
