from types import SimpleNamespace

import numpy as np
import pytest

import pyscene
from pyscene.cli import main
from tests.data.make import write
from tests.scenes import LANDSCAPE, landscapes


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder. An uncaught exception fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stopped.value.code, out=out, err=err)

    return run


@pytest.fixture(scope="session")
def export(tmp_path_factory):
    """Twelve training and three validation scenes, in images/ and masks/."""
    root = write(tmp_path_factory.mktemp("export"), {"classes.txt": "\n".join(LANDSCAPE)})
    for index, (image, labels) in enumerate(landscapes(15)):
        name = f"{'train' if index < 12 else 'val'}/{index}.png"
        write(root, {f"images/{name}": image, f"masks/{name}": labels.astype(np.uint8)})
    return root


@pytest.fixture(scope="session")
def model_file(export, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "landscape.safetensors"
    pyscene.fit(export, preset="paper", epochs=3, batch_size=4, progress=False).save(path)
    return path
