"""The README, the pages under docs/ and `--help`: examples run, links lead somewhere and tables are true.

A page's ```python blocks, and the lines of its ```sh blocks that start with `melfeed`, run in order. They share one
namespace, which starts with `mf`, and a fresh copy of the folder that the fixture `corpora` makes. A page is skipped
from the first block that imports a package that is missing. Comments, which readers do not see, can add to that:

    <!-- run: CODE -->            Python to run here, such as a stand-in for the reader's model, or an assertion
    <!-- needs: PACKAGE -->       an optional package that the following blocks use without importing it
    <!-- fixture: NAME -->        a pytest fixture, such as a local server; its value is in the namespace as NAME
    <!-- not run: REASON -->      the next block cannot run in a test
    <!-- table: TITLE -->         benchmarks/run_all.py writes the next table
"""

import ast
import dataclasses
import inspect
import re
import runpy
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml
from markdown_it import MarkdownIt
from samples import tone
from typer.testing import CliRunner

import melfeed as mf
from melfeed.cli import app
from melfeed.demo.voice import write_corpus
from melfeed.features.presets import PRESETS
from melfeed.formats import FORMATS
from melfeed.formats.writers import WRITERS
from melfeed.planning.settings import Settings
from melfeed.recipes import RECIPES
from melfeed.transforms.config import TYPES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MOST_NOT_RUN = 4

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def write_voice(folder, grids, count, name_of):
    """The demo's corpus as one speaker's, under other ids."""
    truth, lines = write_corpus(folder, count), []
    (folder / "TextGrid").rename(grids)
    for number, (old, phones) in enumerate(truth.items(), 1):
        name = name_of(number)
        (folder / f"wavs/{old}.wav").rename(folder / f"wavs/{name}.wav")
        (grids / f"{old}.TextGrid").rename(grids / f"{name}.TextGrid")
        lines.append(f"{name}|{' '.join(phone.label.lower() for phone in phones if phone.label)}\n")
    (folder / "metadata.csv").write_text("".join(lines))


@pytest.fixture(scope="module")
def corpora(tmp_path_factory, golden):
    """Small synthetic corpora, under the names that the manual uses."""
    folder = tmp_path_factory.mktemp("manual")
    write_voice(folder / "LJSpeech-1.1", folder / "TextGrid", 120, "LJ001-{:04d}".format)
    write_voice(folder / "my-voice", folder / "my-voice/TextGrid", 6, "mine-{}".format)
    soundfile.write(folder / "speech-16k.wav", tone(1, rate=16000), 16000)
    options = {"recipe": "fastspeech2", "alignments": folder / "TextGrid", "quiet": True}
    recordings = mf.open(folder / "LJSpeech-1.1")
    mf.prepare(recordings, folder / "lj.melfeed", splits={"val": 100}, **options)
    dump = mf.prepare(recordings.select(range(6)), tmp_path_factory.mktemp("dump"), splits={"dev": 2}, **options)
    with pytest.warns(mf.MelfeedWarning, match="cannot hold text"):
        mf.export(dump, folder / "dump", "paddlespeech")
    cases = {
        "ljspeech": "deepvoice3_r1_ds4",
        "examples/aishell3": "mtts_three_streams",
        "dataset": "singing_default",
        "data": "transform_fbank",
    }
    for name, case in cases.items():
        shutil.copytree(golden / case / "corpus", folder / name)
    (folder / "conf").mkdir()
    (folder / "data/preprocess.yaml").rename(folder / "conf/preprocess.yaml")
    (folder / "data/manifest.jsonl").rename(folder / "data/manifest.train")
    return folder


@pytest.fixture
def scratch(corpora, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(corpora, tmp_path / "scratch"))
    monkeypatch.syspath_prepend(ROOT / "examples")
    yield
    shutil.rmtree(folder)


def commands_in(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if re.match(r"\s*melfeed ", line)]


def run_command(arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"melfeed {shlex.join(arguments)}\n{result.output}"
    return result.stdout


def steps_of(page):
    """Each block and each comment, as its kind, its text and the line before that text."""
    excused = False
    for token in tokens_of(page):
        if token.type == "html_block":
            for kind, text in re.findall(r"(?s)<!-- ([a-z ]+):\s*(\S.*?)\s*-->", token.content):
                excused = kind == "not run"
                yield kind, text, token.map[0]
        elif token.type == "fence":
            runs = token.info == "python" or commands_in(token.content)
            if runs and not excused:
                yield token.info, token.content, token.map[0] + 1
            excused = False


def imports_in(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@each_page
def test_examples_run(page, scratch, need, request):
    names, served = {"mf": mf}, False
    for kind, text, line in steps_of(page):
        if kind in ("python", "sh", "run") and not served:
            assert not re.search(r"://|--scheduler", text), f"line {line} names a server: start one by a fixture"
        match kind:
            case "python" | "run":
                for package in imports_in(text):
                    need(package)
                exec(compile("\n" * line + text, page, "exec"), names)
            case "sh":
                for arguments in commands_in(text):
                    run_command(arguments)
            case "needs":
                need(text)
            case "fixture":
                names[text], served = request.getfixturevalue(text), True
            case _:
                assert kind in ("not run", "table"), f"line {line}: {kind!r} is no known kind of block or comment"


def test_few_examples_are_excused():
    excused = [f"{page.name}: {text}" for page in PAGES for kind, text, _ in steps_of(page) if kind == "not run"]
    assert len(excused) <= MOST_NOT_RUN, excused


@pytest.mark.parametrize("command", [command.name or command.callback.__name__ for command in app.registered_commands])
def test_each_command_has_examples_that_run(command, scratch):
    examples = commands_in(run_command([command, "--help"]))
    assert examples
    for arguments in examples:
        run_command(arguments)


def test_the_picture_can_be_drawn_again(tmp_path, need):
    runpy.run_path(str(ROOT / "docs/picture.py"))["main"](tmp_path / "batch.png")
    with need("PIL.Image").open(tmp_path / "batch.png") as new, need("PIL.Image").open(ROOT / "docs/batch.png") as old:
        assert new.size == old.size


def links_of(page):
    children = (child for token in tokens_of(page) for child in token.children or ())
    return [child.attrs.get("href") or child.attrs["src"] for child in children if child.type in ("link_open", "image")]


def anchors_of(page):
    tokens = tokens_of(page)
    headings = (tokens[k + 1].content for k, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    broken = []
    for link in links_of(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if "://" not in link and not (target.exists() and (not anchor or anchor in anchors_of(target))):
            broken.append(link)
    assert broken == []


def test_the_readme_links_every_page():
    assert set(PAGES[1:]) - {ROOT / link for link in links_of(PAGES[0])} == set()


def table_in(page, heading, first_column):
    """The rows of the table that starts with that column in a section, or none if there is no such table."""
    section = (ROOT / "docs" / page).read_text(encoding="utf-8").split(f"# {heading}\n")[1].split("\n## ")[0]
    table = re.search(rf"(?m)^\| {first_column} \|.*\n\|---.*\n((?:\|.*\n)+)", section)
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in table[1].splitlines()] if table else []


def quoted(cell):
    return re.findall(r"`(.*?)`", cell)


def test_the_table_of_layers_is_the_contract():
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]
    assert [" | ".join(quoted(row[0])) for row in table_in("architecture.md", "Layers", "layer")] == contract["layers"]


@pytest.mark.parametrize(
    ("page", "heading", "column", "names"),
    [
        ("formats.md", "Formats", "`format`", FORMATS),
        ("export.md", "Export", "format", WRITERS),
        ("presets.md", "The presets", "preset", PRESETS),
        ("transforms.md", "Types", "type", TYPES),
    ],
)
def test_a_table_lists_every_choice(page, heading, column, names):
    assert sorted(name for row in table_in(page, heading, column) for name in quoted(row[0])) == sorted(names)


@pytest.mark.parametrize(
    ("page", "function"),
    [
        ("training.md", mf.Loader),
        ("planning.md", Settings),
        ("checks.md", mf.check),
        ("recipes.md", mf.collate),
        ("presets.md", type(mf.preset())),
    ],
)
def test_a_page_names_every_option(page, function):
    text, parameters = (ROOT / "docs" / page).read_text(encoding="utf-8"), inspect.signature(function).parameters
    options = {name for name, one in parameters.items() if one.kind is one.KEYWORD_ONLY} - {"name"}
    assert options - set(re.findall(r"\w+(?=[`=])", text)) == set()


def test_the_table_of_presets_is_true():
    for names, rate, sizes, framing, bands, _ in table_in("presets.md", "The presets", "preset"):
        for p in map(mf.preset, quoted(names)):
            assert (rate, sizes, framing) == (str(p.rate), f"{p.n_fft} / {p.win_length} / {p.hop_length}", p.framing)
            assert bands.lower() == f"{p.n_mels} {p.mel_scale}, {p.fmin:g}\N{EN DASH}{p.fmax:g} hz"


def test_the_defaults_of_transforms_are_true():
    for types, parameters, _ in table_in("transforms.md", "Types", "type"):
        steps = [TYPES[name] for name in quoted(types)]
        for name, text in re.findall(r"`(\w+)=(.*?)`", parameters):
            defaults = [field.default for step in steps for field in dataclasses.fields(step) if field.name == name]
            stated = float(text) if re.fullmatch(r"1e-\d+", text) else yaml.safe_load(text)  # which YAML reads as text
            assert defaults, (types, name)
            assert all(np.array_equal(default, stated) for default in defaults), (types, name, defaults)


@pytest.fixture(scope="module")
def voices(tmp_path_factory):
    """Three speakers' recordings and alignments, and each utterance's true phones."""
    folder = tmp_path_factory.mktemp("recipes") / "corpus"
    return folder, write_corpus(folder, 3)


def prepared(voices, path, name):
    return mf.prepare(mf.open(voices[0]), path, recipe=name, alignments=voices[0] / "TextGrid", quiet=True)


def sizes_of(store, name):
    """What the manual's letters stand for in a batch of a whole store."""
    grid, longest = store.frontend.preset, max(store, key=lambda item: len(item.get("mel", item.get("audio"))))
    frames = len(longest["mel"]) if "mel" in longest else grid.frame_count(len(longest["audio"]))
    sizes = {"1": 1, "E": 1, "B": len(store), "T": frames, "D": grid.n_mels, "F": grid.n_fft // 2 + 1}
    sizes |= {"S": len(longest.get("audio", ())), "W": 32, "V": 32 * grid.hop_length}
    if name == "deepvoice3":  # the text gains a stop and the end marker
        steps = -(-frames // 4) + 1
        return sizes | {"N": max(len(item["text"]) for item in store) + 2, "L": 4 * steps, "M": steps, "K": steps}
    return sizes | {"N": max(len(item.get("tokens", ())) for item in store)}


@pytest.mark.parametrize("name", RECIPES)
def test_the_table_of_keys_is_the_batch(name, voices, tmp_path):
    store, rows = prepared(voices, tmp_path, name), table_in("recipes.md", name, "key")
    batch, sizes, keys = mf.collate(store, name, store.ids), sizes_of(store, name), [quoted(row[0])[0] for row in rows]
    assert list(batch) == [*keys, "ids"]
    for key, (_, shape, dtype, _) in zip(keys, rows, strict=True):
        found = np.shape(batch[key]), str(getattr(batch[key], "dtype", type(batch[key]).__name__))
        assert found == (tuple(sizes[letter] for letter in re.findall(r"\w+", shape)), dtype), key

    def marked(mark):
        return [key for key, row in zip(keys, rows, strict=True) if mark in row[0]]

    options = dataclasses.asdict(mf.recipe(name))
    alone = mf.collate(store, mf.recipe(name, multi_speaker=False), store.ids) if "multi_speaker" in options else batch
    assert [key for key in keys if key not in alone] == marked("‡")
    assert ("normalize" in options) == bool(marked("†"))
    if marked("†") and name != "vits":
        raw, scaled = (mf.collate(store, mf.recipe(name, normalize=on), store.ids) for on in (False, True))
        assert [key for key in keys if not np.array_equal(raw[key], scaled[key])] == marked("†")
    (preset,) = (quoted(row[2]) for row in table_in("recipes.md", "Recipes", "recipe") if quoted(row[0]) == [name])
    assert preset == [store.frontend.preset.name]


@pytest.mark.parametrize("name", RECIPES)
def test_the_table_of_options_is_the_recipe(name):
    sections = ["ernie-sat", name] if name == "ernie-sat-waveform" else [name]
    rows = [row for section in sections for row in table_in("recipes.md", section, "option")]
    pairs = (pair for row in rows for pair in zip(quoted(row[0]), quoted(row[1]), strict=True))
    options = dataclasses.asdict(mf.recipe(name))
    automatic = quoted(table_in("recipes.md", "Normalising", "`normalize`")[0][2])
    assert options.pop("normalize", False) is (None if name in automatic else False)
    options.pop("multi_speaker", None)
    assert {option: ast.literal_eval(default) for option, default in pairs} == options


def test_the_units_are_those_of_the_manual(voices, tmp_path):
    name = "demo-0001"
    phones = voices[1][name]
    seconds, hertz = np.array([(phone.samples / 22050, phone.hertz) for phone in phones]).T
    vowels = hertz > 0

    store = prepared(voices, tmp_path / "speech", "fastspeech2")
    batch = mf.collate(store, mf.recipe("fastspeech2", normalize=False), [name])
    np.testing.assert_allclose(batch["durations"][0], seconds * 22050 / 256, atol=1)
    np.testing.assert_allclose(batch["pitch"][0, vowels, 0], hertz[vowels], rtol=0.02)

    batch = mf.collate(prepared(voices, tmp_path / "song", "singing"), "singing", [name])
    middles = batch["duration"][0].cumsum() - batch["duration"][0] // 2
    np.testing.assert_allclose(batch["f0_target"][0, middles[vowels]], np.log(hertz[vowels]), atol=0.02)
    np.testing.assert_allclose(batch["note"][0, vowels], 69 + 12 * np.log2(hertz[vowels] / 440), atol=0.6)
    assert (batch["text"][0, 0], batch["note"][0, 0]) == (1, 1)
