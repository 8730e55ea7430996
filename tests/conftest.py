import pytest

import pyscene
from tests.scenes import LANDSCAPE, QUICK, landscapes, save_backbone


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache, but for the downloaded backbone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSCENE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "landscapes.safetensors"
    pyscene.fit(landscapes(12), classes=LANDSCAPE, device="cpu", **QUICK).save(path)
    return path


@pytest.fixture
def model(model_file):
    """A small fitted model that the test may change."""
    return pyscene.load(model_file, device="cpu")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The arguments of a quick fit on a small random backbone, which needs no download."""
    backbone = save_backbone(tmp_path_factory.mktemp("backbone"))
    return {
        "backbone": str(backbone),
        "views": 1,
        "metric_steps": 30,
        "epochs": 10,
        "decoder_steps": 0,
        "progress": False,
    }


@pytest.fixture(scope="session")
def pretrained_file(tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "pretrained.safetensors"
    pyscene.fit(landscapes(8), classes=LANDSCAPE, device="cpu", short_side=224, **tiny).save(path)
    return path


@pytest.fixture
def pretrained(pretrained_file):
    return pyscene.load(pretrained_file, device="cpu")


@pytest.fixture(scope="session")
def dinov2():
    """Skips where the default backbone is neither cached nor within reach."""
    from pyscene.backbones import PretrainedBackbone
    from pyscene.catalog import DEFAULT_BACKBONE

    try:
        PretrainedBackbone.named(DEFAULT_BACKBONE)
    except pyscene.InputError as error:
        if not isinstance(error.__cause__, OSError):
            raise
        pytest.skip("needs the DINOv2 backbone")
