"""A scene whose classes lie in known places, and short ways to paint on it."""

import numpy as np
from PIL import Image

from tests.scenes import LANDSCAPE, paint

COLORS = [(110, 160, 240), (60, 140, 50), (220, 40, 40)]
SKY, GROUND, BALL = [(10, 10), (50, 12)], [(10, 70), (60, 68)], [(78, 38), (84, 42)]


def scene(index=0):
    rows, columns = np.mgrid[:80, :120]
    labels = (rows > 40 + index).astype(np.uint8)
    labels[(rows - 40) ** 2 + (columns - 80 - index) ** 2 < 15**2] = 2
    return paint(labels, COLORS, np.random.default_rng(index), noise=6), labels


def write_scenes(folder, names):
    for index, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(scene(index)[0]).save(folder / name)
    return folder


def add_classes(session, names=LANDSCAPE):
    for name in names:
        state = session.state()
        session.set_class(len(state["classes"]), state["classes_revision"], name)


def edit(session, name, index, *values):
    """On the latest revision and, for those that need one, on the latest prediction."""
    seen = [session.overlay(index).serial] if name in ("fill", "accept") else []
    return getattr(session, name)(index, session.describe(index)["revision"], *seen, *values)


def scribble(session, index=0):
    for label, points in enumerate([SKY, GROUND, BALL]):
        edit(session, "brush", index, label, points, 2)


def finish_work(session):
    for _ in range(100):
        if not session.work():
            return
    raise AssertionError("the work in the background never ends")


def ids(path):
    return np.asarray(Image.open(path))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
