import pytest

import pyscene
from tests.scenes import LANDSCAPE, QUICK, landscapes


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "landscapes.safetensors"
    pyscene.fit(landscapes(12), classes=LANDSCAPE, device="cpu", **QUICK).save(path)
    return path


@pytest.fixture
def model(model_file):
    """A small fitted model that the test may change."""
    return pyscene.load(model_file, device="cpu")
