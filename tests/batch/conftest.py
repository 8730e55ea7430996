import pytest

from tests.batch.runs import contents, label
from tests.data.make import write
from tests.scenes import landscapes


@pytest.fixture(scope="session")
def frames(tmp_path_factory):
    """Sixty images of two sizes, in three folders. Tests leave them as they are."""
    scenes = enumerate(landscapes(60, seed=3))
    files = {f"day{i // 20}/{i:02}.jpg": image[: 48 if i % 7 else 64] for i, (image, _) in scenes}
    return write(tmp_path_factory.mktemp("frames"), files)


@pytest.fixture(scope="session")
def clean(frames, model_file, tmp_path_factory):
    """Every file of an unbroken run on the frames."""
    label(frames, output := tmp_path_factory.mktemp("clean"), model_file)
    return contents(output)
