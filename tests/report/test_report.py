import base64
import io
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from samples import RATE, aligned_items, tone, write_recordings

import melfeed as mf
from melfeed.report import write_report

MARKUP = "</title><script>document.body.remove()</script><img src=x> {{ 7 * 7 }} $\\bad{$ &amp; 你好 ʃ"
FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser(need):
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH")
    with need("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def pyplot():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    yield pyplot
    pyplot.close("all")


def marked_up():
    items = [{"id": f"u{k}", "text": MARKUP, "speaker": MARKUP, "audio": tone(1, 150 + k)} for k in range(3)]
    items[0] |= {"id": MARKUP, "audio": (4 * tone(1)).clip(-1, 1)}
    return mf.from_items(
        item | {"rate": RATE, "tokens": ["<b>", "$\\x$", "你"], "durations": [20, 30, 36]} for item in items
    )


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_loads_offline_plays_and_shows_markup_as_text(browser, tmp_path, width):
    file, page, complaints, requests = write_report(marked_up(), tmp_path / "r.html"), browser.new_page(), [], []
    page.set_viewport_size({"width": width, "height": 800})
    page.on("console", complaints.append)
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    page.wait_for_function("() => [...document.querySelectorAll('audio')].every(audio => audio.readyState > 0)")
    assert page.locator("audio").evaluate_all("all => all.map(a => a.duration)") == pytest.approx([1] * 3, abs=0.1)
    assert page.locator("img").evaluate_all("all => all.map(image => image.naturalHeight)") == [80] * 3
    assert page.locator("#padding .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")
    assert page.locator(".transcript").all_text_contents() == [MARKUP] * 3
    assert page.locator("#flagged h3 .id").text_content() == MARKUP
    assert page.locator("#flagged .phones span").all_text_contents() == ["<b>", "$\\x$", "你"]
    page.locator("#flagged .mel").click()
    page.wait_for_function("() => document.querySelector('audio').currentTime > 0.55")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert complaints == []
    assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]


def test_a_store_without_audio_plays_a_labelled_rendering_at_the_right_pitch(tmp_path):
    write_recordings(tmp_path, 1)
    store = mf.prepare(mf.open(tmp_path / "corpus"), tmp_path / "store", alignments=tmp_path / "grids", quiet=True)
    html = write_report(store, tmp_path / "r.html").read_text()
    samples, rate = soundfile.read(io.BytesIO(base64.b64decode(re.search(r'audio/mpeg;base64,([^"]+)', html)[1])))
    assert "Not the recording" in html
    assert len(samples) / rate == pytest.approx(0.5, abs=0.06)
    assert abs(np.fft.rfft(samples)).argmax() * rate / len(samples) == pytest.approx(150, abs=20)


def test_the_report_of_100000_broken_utterances_is_small(tmp_path):
    rng = np.random.default_rng(0)
    lengths = [3000 if number % 5000 == 0 else 2 + number % 7 for number in range(100_000)]
    items = (
        {"id": f"u{k}", "speaker": f"s{k // 10}", "text": "", "mel": rng.random((length, 80), np.float32)}
        for k, length in enumerate(lengths)
    )
    corpus = mf.from_items(items, frontend=mf.Frontend(preset=mf.preset()))
    file = write_report(corpus, tmp_path / "r.html")
    assert "100,000 errors" in file.read_text()
    assert file.stat().st_size < 15e6


def test_the_command_replaces_only_a_report(tmp_path):
    write_recordings(tmp_path, 2)
    (tmp_path / "corpus/wavs/c001.wav").unlink()
    before = (listing := tmp_path / "corpus/metadata.csv").read_text()
    command = [sys.executable, "-m", "melfeed", "report", tmp_path / "corpus", "-o"]
    refused = subprocess.run([*command, listing], capture_output=True, text=True)
    assert (refused.returncode, "is not a report" in refused.stderr, listing.read_text()) == (2, True, before)
    file = write_report(marked_up(), tmp_path / "r.html")
    subprocess.run([*command, file], check=True)
    assert "c001.wav" in file.read_text()


@pytest.mark.parametrize(
    "case", ["singing_rules", "asr_sound", "asr_vec", "deepvoice3_r4_ds1", "mtts_time_major", "vits"]
)
def test_every_layout_has_a_report(golden, case, tmp_path):
    corpus = mf.open(golden / case / "corpus")
    html = write_report(corpus, tmp_path / "r.html").read_text()
    assert f"<b>{len(corpus)}</b> utterances" in html
    assert html.count("<article") >= min(len(corpus), 3)


@pytest.mark.filterwarnings("error")
def test_a_plot_draws_any_text_and_the_pitch(pyplot):
    figure = mf.plot(marked_up(), MARKUP)
    figure.savefig(io.BytesIO())
    assert [label.get_text() for label in figure.axes[0].texts] == ["<b>", "$\\x$", "Ni"]
    assert np.nanmedian(figure.axes[1].lines[0].get_ydata()) == pytest.approx(200, abs=2)
    assert mf.plot(marked_up()["u1"]).get_suptitle().startswith("u1: </title>")


def test_a_plot_of_a_batch_shows_its_rows_and_their_padding(pyplot):
    batch = mf.collate(mf.from_items(aligned_items(4)), "fastspeech2", range(4))
    figure = mf.plot(batch)
    assert [axes.images[0].get_array().shape[1] for axes in figure.axes] == batch["speech_lengths"].tolist()
    assert [axes.get_ylabel() for axes in figure.axes] == batch["ids"]
    with pytest.raises(mf.MelfeedError, match="no array of"):
        mf.plot({"ids": ["a"], "text": np.zeros((1, 3))})


def test_a_notebook_shows_a_corpus_without_computing_it():
    html = marked_up().with_field("never", lambda item: 1 / 0, version="1")._repr_html_()
    assert ("3 utterances" in html, "&lt;script&gt;" in html, "<script>" in html) == (True, True, False)


def test_the_help_imports_nothing_heavy():
    script = "import sys, melfeed.cli; print({'matplotlib', 'jinja2', 'numpy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
