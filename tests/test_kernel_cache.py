"""The kernel cache saves time, and whatever state it is in, a run gives the same result."""

import errno
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import melfeed
from melfeed import jit

SOURCE = """
from melfeed.jit import kernel
from melfeed.toy_settings import STEP

@kernel()
def following(number):
    return number + STEP
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Call a toy kernel as a new process would. Gives the result, and whether it came from the cache."""
    monkeypatch.setattr(melfeed, "__path__", [*melfeed.__path__, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "toy_kernels.py").write_text(SOURCE)
    (tmp_path / "toy_settings.py").write_text("STEP = 1")

    def call(number=1):
        jit._stamp.cache_clear()
        following = importlib.import_module("melfeed.toy_kernels").following
        result = following(number)
        del sys.modules["melfeed.toy_kernels"], sys.modules["melfeed.toy_settings"]
        return result, bool(following.stats.cache_hits)

    return call


def test_each_signature_is_compiled_once(run):
    assert [run(1), run(1.5), run(1), run(1.5)] == [(2, False), (2.5, False), (2, True), (2.5, True)]


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda saved: saved[:10], lambda saved: saved[:-1], lambda b: b[:999] + bytes(512) + b[1511:]],
    ids=["empty", "cut early", "cut late", "a hole"],
)
def test_a_damaged_file_is_replaced(run, tmp_path, damage):
    run()
    (file,) = (tmp_path / "__pycache__").iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [run(), run()] == [(2, False), (2, True)]


def test_an_edit_to_an_imported_module_is_noticed(run, tmp_path):
    run()
    (tmp_path / "toy_settings.py").write_text("STEP = 2")
    assert [run(), run()] == [(3, False), (3, True)]


def test_a_full_disk_leaves_no_file_and_revives_no_old_code(run, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run()
    before = list((tmp_path / "__pycache__").iterdir())
    (tmp_path / "toy_settings.py").write_text("STEP = 2")
    monkeypatch.setattr(os, "replace", full)
    assert [run(), run()] == [(3, False), (3, False)]
    assert list((tmp_path / "__pycache__").iterdir()) == before


@pytest.mark.parametrize("writable_home", [True, False])
def test_a_read_only_install(tmp_path, writable_home):
    """No user can make a folder where a file is, whereas root ignores permissions."""
    shutil.copytree(Path(melfeed.__file__).parent, tmp_path / "melfeed", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "melfeed" / "__pycache__").touch()
    home = tmp_path / "home"
    home.mkdir() if writable_home else home.touch()
    settings = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    code = (
        "import sys; from melfeed.chance_kernels import draw; print(draw(1, 2));"
        "print(bool(draw.stats.cache_hits), 'numba.np.linalg' in sys.modules)"
    )

    def output():
        options = {"cwd": tmp_path, "env": settings | {"HOME": str(home)}, "text": True}
        return subprocess.check_output([sys.executable, "-c", code], **options).splitlines()

    (first, cold), (second, later) = output(), output()
    assert first == second
    assert (cold, later) == ("False True", "True False" if writable_home else "False True")
