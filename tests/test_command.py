import inspect
import re
import subprocess
import sys
from importlib.metadata import version

import pytest
from samples import write_recordings

import melfeed as mf


def melfeed(*arguments, cwd):
    return subprocess.run([sys.executable, "-m", "melfeed", *arguments], cwd=cwd, capture_output=True, text=True)


def test_prepare(tmp_path):
    write_recordings(tmp_path, 20)
    (tmp_path / "corpus" / "wavs" / "c003.wav").unlink()
    options = "--recipe fastspeech2 --alignments grids --split val=4 --pitch-min 80 --columns id,text"
    result = melfeed("prepare", "corpus", "store", *options.split(), cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"(?s)Prepared 19 utterances.*train 15, val 4.*left out +1\n +c003: ", result.stdout)
    assert mf.open(tmp_path / "store").frontend.settings["pitch"]["fmin"] == 80


def test_a_second_prepare_keeps_the_splits_that_it_does_not_mention(tmp_path):
    write_recordings(tmp_path, 10)
    melfeed("prepare", "corpus", "store", "--split", "val=0.5", cwd=tmp_path)
    write_recordings(tmp_path, 30)
    melfeed("prepare", "corpus", "store", cwd=tmp_path)
    fresh = mf.prepare(mf.open(tmp_path / "corpus"), tmp_path / "fresh", splits={"val": 0.5}, quiet=True)
    assert mf.open(tmp_path / "store").split("val").ids == fresh.split("val").ids


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("prepare nowhere store", "nowhere: No such file"),
        ("prepare corpus store --recipe fastspeech2", "--alignments"),
        ("prepare corpus grids", "is not a store"),
        ("prepare corpus grids/c000.TextGrid/store", "cannot write"),
        ("prepare corpus store --split val", "val=100"),
        ("check corpus --tier phones", "--alignments"),
        ("report corpus --alignments grids --max-mismatch -1", "max_mismatch=-1"),
        ("demo --keep corpus", "exists already"),
    ],
)
def test_bad_input_gives_a_message_and_no_traceback(tmp_path, arguments, message):
    write_recordings(tmp_path, 2)
    result = melfeed(*arguments.split(), cwd=tmp_path)
    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_a_warning_is_one_plain_line(tmp_path):
    write_recordings(tmp_path, 2)
    (tmp_path / "corpus/wavs/c000.txt").write_text("One has a transcript.")
    (line,) = melfeed("info", "corpus/wavs", cwd=tmp_path).stderr.splitlines()
    assert re.fullmatch(r"warning: .* no transcript are left out: c001.wav.*", line)


def test_the_short_help_and_the_version(tmp_path):
    assert "Examples:" in melfeed("check", "-h", cwd=tmp_path).stdout
    assert melfeed("--version", cwd=tmp_path).stdout.split() == ["melfeed", version("melfeed")]


def test_demo(tmp_path):
    result = melfeed("demo", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "right in 240 of 240" in result.stdout
    assert re.search(r"speech +\(\d+, \d+, 80\) +float32", result.stdout)
    assert "utterances a second" in result.stdout
    assert "--keep" in result.stdout
    assert not list(tmp_path.iterdir())


def test_importing_is_light_and_every_public_name_resolves():
    code = "import sys, melfeed.cli; print(sorted({'numpy', 'numba', 'pyarrow', 'torch'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
    assert [getattr(mf, name).__name__ for name in mf.__all__] == mf.__all__
    for function in filter(inspect.isfunction, (getattr(mf, name) for name in mf.__all__)):
        assert inspect.signature(function).parameters  # which evaluates the annotations, as notebooks' help does
