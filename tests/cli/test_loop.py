import io
import json

import numpy as np

import pyscene
from tests.data.make import write
from tests.scenes import landscapes


def test_fit_suggest_prelabel_add(run, tmp_path, export, tiny, monkeypatch):
    settings = [f"--set={name}={json.dumps(tiny[name])}" for name in ("backbone", "views")]
    result = run("fit", export, "-o", "m", "--epochs", "6", "--scale", "2", *settings)
    assert result.status == 0
    assert "IoU on held-out" in result.err
    assert "fixed at 2" in run("info", "-m", "m").out
    assert [path.name for path in tmp_path.iterdir()] == ["m"]

    pool = {
        f"new/{i % 2}/día {i // 2}.png": image for i, (image, _) in enumerate(landscapes(5, seed=7))
    }
    write(tmp_path, pool | {"new/broken.png": "no picture"})
    result = run("suggest", "new", "-m", "m", "-n", "2")
    assert (result.status, "broken.png" in result.err) == (1, True)
    assert len(set(result.out.splitlines()) & pool.keys()) == 2

    (tmp_path / "new/broken.png").unlink()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(result.out.encode())))
    assert (
        run("label", "new", "--only", "-", "-o", "out", "-m", "m", "--format", "cvat").status == 0
    )
    assert run("add", "out/cvat.zip", "--images", "new", "-m", "m").status == 0
    assert len(pyscene.load("m").fingerprints) == 12 + 2
    rest = run("suggest", "new", "-m", "m").out.splitlines()
    np.testing.assert_array_equal(sorted(rest + result.out.splitlines()), sorted(pool))
