import importlib
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "melfeed",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("melfeed")

SHARED = Path(__file__).resolve().parents[2] / "shared"


def _unavailable(reason):
    """Skip, except in CI, where everything must run."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def _shared(name):
    if not (SHARED / name).is_dir():
        _unavailable(f"needs ../shared/{name}, which is not part of the project")
    return SHARED / name


@pytest.fixture(scope="session")
def data():
    """The folder of real public corpora."""
    return _shared("data")


@pytest.fixture(scope="session")
def presets():
    """The folder of the vocoders' own mels."""
    return _shared("presets")


@pytest.fixture(scope="session")
def golden():
    """Small synthetic corpora with the outputs of the systems that melfeed replaces."""
    return Path(__file__).parent / "golden"


@pytest.fixture(scope="session")
def need():
    """Import an optional package: `torch = need("torch")`."""

    def load(name):
        try:
            return importlib.import_module(name)
        except ImportError:
            return _unavailable(f"needs {name}: pip install -e '.[dev]'")

    return load


@pytest.fixture(scope="session")
def s3_server(need):
    for name in ("moto", "flask", "flask_cors", "s3fs"):
        need(name)
    from bucket import serve

    with serve() as server:
        yield server


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """A fresh prefix on a local S3 server: see bucket.py. This process gives up on a request after a second."""
    monkeypatch.setattr("melfeed.io.remote.PATIENCE", 1.0)
    fresh = s3_server.bucket()
    yield fresh
    fresh.heal()
