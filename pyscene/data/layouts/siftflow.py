"""SIFT Flow (Liu, Yuen and Torralba, 2009): a MATLAB file an image, and a list of test images."""

import io
from functools import partial
from typing import Any

import numpy as np

from pyscene.data.dataset import Dataset, Entry
from pyscene.data.source import Source
from pyscene.data.tree import File, pictures, safe_path
from pyscene.errors import InputError


def read(source: Source) -> Dataset | None:
    matrices = [file for file in source.ending_in(".mat") if "semanticlabels" in file.folders]
    if not matrices:
        return None
    source.refuse_options("SIFT Flow")
    images = source.images or [f for f in pictures(source.files) if "images" in f.folders]
    pairs = source.pair([(f.path.stem, f) for f in images], [(f.path.stem, f) for f in matrices])
    listing = source.find("testset1.txt")
    test = {safe_path(line).stem for file in listing for line in file.read_lines()}
    classes = tuple(str(name).strip() for name in _load(matrices[0])["names"])
    entries = []
    for name, image, mask, _ in pairs:
        splits = frozenset(["test" if name in test else "train"] if listing else [])
        entries.append(Entry(name, image, partial(_labels, mask, len(classes)), mask, splits))
    return source.dataset("SIFT Flow", classes, entries, "id 0")


def _load(file: File) -> dict[str, Any]:
    from scipy.io import loadmat

    content = io.BytesIO(file.read_bytes())
    try:
        variables = loadmat(content, simplify_cells=True)
        return {name: variables[name] for name in ("S", "names")}
    except Exception as error:  # SciPy's reader fails in many ways
        raise InputError(f"{file}: is not a MATLAB file with S and names ({error})") from error


def _labels(file: File, count: int, _size: tuple[int, int]) -> np.ndarray:
    ids = _load(file)["S"]
    if ids.max() > count:
        raise InputError(f"{file}: has id {ids.max()}, but there are {count} classes")
    return ids.astype(np.int16) - 1
