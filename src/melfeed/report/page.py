"""The report's page: which utterances it shows, and all that its template needs."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain, islice, pairwise, zip_longest
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from melfeed.checks.examining import grid_of
from melfeed.checks.rule import Roles, Rule
from melfeed.checks.rules import grouped
from melfeed.checks.summary import info, readable, seconds_of
from melfeed.corpus.corpus import Corpus
from melfeed.corpus.findings import Finding
from melfeed.corpus.padding import Array, Integers
from melfeed.preparation.alignments import Alignments
from melfeed.recipes import Recipe
from melfeed.report import charts, media, wording
from melfeed.report.scene import Scene, pitch_ceiling, scene_of
from melfeed.threads import core_count, ordered_map

# These bound the page's size, whatever the corpus's.
TYPICAL, FLAGGED, LISTED, SECONDS, MOST_PHONES = 6, 16, 50, 20, 400
_UNDRAWABLE = ("E23", "E26", "E31")
_PIXELS_A_FRAME, _PIXELS_A_PHONE = 1.0, 11


@dataclass
class Card:
    """One utterance on the page. Places are percentages of its picture's width."""

    scene: Scene
    findings: list[Finding]
    about: str
    picture: str = ""
    sound: str = ""
    contour: str = ""  # an SVG path, in a box of 1000 by 100
    ceiling: float = 0
    phones: tuple[tuple[str, float, float], ...] = ()
    ticks: tuple[tuple[str, float], ...] = ()
    least_width: int = 0


def page(corpus: Corpus, findings: list[Finding], recipe: Recipe | None, aligned: Alignments | None) -> str:
    """The whole page."""
    summary, seconds, groups = info(corpus), seconds_of(corpus), grouped(findings)
    frames = _frames(corpus, seconds, recipe)
    flagged, typical = _chosen(corpus, groups, frames)
    own: dict[str, list[Finding]] = {corpus.ids[position]: [] for position in flagged + typical}
    for finding in findings:
        own.get(finding.id, []).append(finding)

    def card(position: int) -> Card:
        scene = scene_of(corpus.table, row := int(corpus.rows[position]), recipe, aligned, SECONDS)
        about = [f"{seconds[position]:.2f} s"] * bool(seconds[position] > 0)
        about += [f"{name} {c.get(row)}" for name in ("speaker", "split") if (c := corpus.table.columns.get(name))]
        return _card(scene, own[scene.id], " · ".join(about))

    cards = list(ordered_map(card, flagged + typical, threads=core_count(), ahead=core_count()))
    shapes = [
        charts.histogram("Length", "seconds", seconds) or charts.histogram("Length", "frames", frames),
        charts.pace_chart(corpus, seconds, frames),
        charts.pitch_chart(corpus),
        charts.ranking("Speakers", "utterances", Counter(summary["speakers"])),
        charts.token_chart(corpus),
    ]
    environment = Environment(
        loader=PackageLoader("melfeed.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["commas"] = "{:,}".format
    return environment.get_template("page.html").render(
        name=Path(corpus.table.source).name if corpus.table.source else "Corpus",
        recipe=recipe and recipe.name,
        summary=summary,
        duration=summary["hours"] and wording.duration(summary["hours"]),
        facts=wording.facts(summary),
        fields=wording.field_rows(summary),
        severities=Counter(finding.severity for finding in findings),
        groups=groups,
        left_out=grouped(corpus.left_out),
        listed=LISTED,
        charts=[chart for chart in shapes if chart],
        paddings=charts.paddings(frames),
        grid=None if Roles.of(corpus.table).frames else grid_of(corpus.table, recipe).name,
        flagged=cards[: len(flagged)],
        typical=cards[len(flagged) :],
        anchors={card.scene.id: number for number, card in enumerate(cards)},
        most_seconds=SECONDS,
    )


def _frames(corpus: Corpus, seconds: Array, recipe: Recipe | None) -> Integers:
    if name := Roles.of(corpus.table).frames:
        return readable(corpus.table.arrays(name).lengths, corpus.rows)
    grid = grid_of(corpus.table, recipe)
    samples: Integers = np.rint(seconds.clip(min=0) * grid.rate).astype(np.int64)
    return grid.frame_count(samples)


def _chosen(corpus: Corpus, groups: list[tuple[Rule, list[Finding]]], frames: Integers) -> tuple[list[int], list[int]]:
    """The positions of flagged utterances, taken from each rule in turn, and of others from short to long."""
    drawable = ([finding.id for finding in found[:4]] for rule, found in groups if rule.code not in _UNDRAWABLE)
    wanted = dict.fromkeys(chain.from_iterable(zip_longest(*drawable)))
    named = {finding.id for _, found in groups for finding in found}
    positions = {name: position for position, name in enumerate(corpus.ids) if name in wanted}
    flagged = list(islice((positions[name] for name in wanted if name in positions), FLAGGED))
    others = np.flatnonzero([name not in named for name in corpus.ids])
    others = others[np.argsort(frames[others], kind="stable")]
    count = min(TYPICAL, len(others))
    return flagged, [int(others[(2 * k + 1) * len(others) // (2 * count)]) for k in range(count)]


def _card(scene: Scene, findings: list[Finding], about: str) -> Card:
    from matplotlib.ticker import MaxNLocator

    card, mel, grid = Card(scene, findings, about), scene.mel, scene.grid
    if scene.recording and len(scene.recording.samples):
        card.sound = media.sound_url(*scene.recording[:2])
    elif mel is not None and grid and mel.shape[1] == grid.n_mels and len(mel) > 4 and np.isfinite(mel).all():
        card.sound = media.sound_url(media.griffin_lim(mel, grid), grid.rate)
    if mel is None:
        return card
    card.picture, frames = media.picture_url(mel), len(mel)
    spans = zip(scene.symbols[:MOST_PHONES], pairwise(scene.bounds), strict=False)
    card.phones = tuple((label, 100 * a / frames, 100 * (b - a) / frames) for label, (a, b) in spans if b > a)
    card.least_width = round(max(_PIXELS_A_FRAME * min(frames, 600), _PIXELS_A_PHONE * len(card.phones)))
    end, unit = (frames * scene.frame_seconds, " s") if scene.frame_seconds else (frames, "")
    ticks = np.asarray(MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(0, end)).tolist()
    card.ticks = tuple((f"{tick:g}{unit}", 100 * tick / end) for tick in ticks if 0 <= tick < 0.96 * end)
    if scene.hertz is not None:
        card.ceiling = pitch_ceiling(scene.hertz)
        card.contour = _contour(scene.hertz / card.ceiling, frames)
    return card


def _contour(heights: Array, frames: int) -> str:
    """The pen lifts over unvoiced frames."""
    starts = np.diff((heights > 0).astype(int), prepend=0) > 0
    return "".join(
        f"{'M' if starts[k] else 'L'}{1000 * (k + 0.5) / frames:.1f} {100 - 100 * min(heights[k], 1):.1f}"
        for k in np.flatnonzero(heights > 0).tolist()
    )
