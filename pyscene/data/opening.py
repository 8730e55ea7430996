"""From what a user points at to a dataset."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from pyscene.data import vectors
from pyscene.data.arrays import from_pairs
from pyscene.data.dataset import Dataset
from pyscene.data.joining import join
from pyscene.data.layouts import folders, gis
from pyscene.data.layouts.unsupported import advice, unknown_layout
from pyscene.data.locating import locate
from pyscene.data.log import log
from pyscene.data.matching import settle_doubt
from pyscene.data.names import BACKGROUND, first_lines, match_classes, plural
from pyscene.data.recognition import READERS, recognise
from pyscene.data.source import Source
from pyscene.data.splits import split_name
from pyscene.data.tables import as_table, parse_value
from pyscene.data.validation import validate
from pyscene.errors import InputError
from pyscene.files import StrPath

Purpose = Literal["train", "test"]


def open_dataset(
    path: StrPath,
    split: str | None = None,
    *,
    images: StrPath | None = None,
    masks: StrPath | None = None,
    classes: Any = None,
    unlabelled: Any = None,
    undrawn: Literal["background", "unlabelled"] | None = None,
    instances: bool = False,
    layout: str | None = None,
    attribute: str | None = None,
) -> Dataset:
    """Open a folder or an archive of labelled images, whose layout is recognised.

    Args:
        path: A folder, a zip or a tar file, or one annotation file among several.
        split: The split to take, such as "train", "val" or "test". By default, every image.
        images, masks: The folders of another arrangement, inside `path` or anywhere else.
        classes: A class table's file, names in the order of their ids, or names by id or colour.
        unlabelled: The id, colour or class name of pixels without a label, or a list of them.
        undrawn: What the pixels outside every drawn shape are. By default they are the class
            "background", but unlabelled for a model that has no such class.
        instances: The masks hold an id for each object; read them as objects against background.
        layout: Which to read where images are labelled twice, such as "coco" or "folders".
        attribute: The attribute that holds the class in a shapefile, GeoPackage or GeoJSON file.

    Returns:
        A sequence of (name, H×W×C image, H×W labels), each read when it is asked for. Labels are
        indices into its `classes`, or -1 for unlabelled.

    Raises:
        InputError: If a file is damaged or has two readings. It names the option that settles it.

    Examples:
        >>> import tempfile
        >>> from PIL import Image
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Image.new("RGB", (4, 2), "grey").save(f"{folder}/a.jpg")
        ...     Image.new("L", (4, 2), 1).save(f"{folder}/a_mask.png")
        ...     name, image, labels = open_dataset(folder, classes=["sky", "road"])[0]
        >>> name, image.shape, labels[0].tolist()
        ('a', (2, 4, 3), [1, 1, 1, 1])
    """
    data = read_dataset(**locals())
    _log_notes(data)
    _refuse(data.problems)
    return data


def as_dataset(
    data: Any,
    *,
    classes: Any = None,
    purpose: Purpose = "train",
    known: Sequence[str] = (),
    **options: Any,
) -> Dataset:
    """Datasets, paths or (image, labels) pairs as one dataset. Training data is checked whole.

    `known` are the classes of the model that the data is for.
    """
    if not are_pairs(data) and not isinstance(data, Dataset):
        data = open_for(purpose, data, classes=classes, **options)
    elif options := {k: v for k, v in options.items() if v is not None and v is not False}:
        raise InputError(f"{', '.join(options)}: applies only when the data is given as a path")
    elif not isinstance(data, Dataset):
        data = from_pairs(data, classes)
    elif classes is not None and tuple(classes) != data.classes:
        raise InputError("a dataset has its classes already; give classes= to open_dataset")
    data = settle_doubt(data, known)
    if purpose == "train" and len(data):
        found = validate(data)
        _refuse(found.problems)
        if share := dict(zip(data.classes, found.shares, strict=True)).get(BACKGROUND):
            log.info("The background is %.1f%% of the labelled pixels.", 100 * share)
    _refuse(data.problems or ([] if len(data) else ["the data holds no image"]))
    return data


def are_pairs(data: Any) -> bool:
    """Whether it is anything but a path, a dataset or a list of those."""
    sources = data if isinstance(data, list | tuple) and data else [data]
    return not all(isinstance(source, str | os.PathLike | Dataset) for source in sources)


def open_for(
    purpose: Purpose, data: StrPath | Sequence[StrPath | Dataset], **options: Any
) -> Dataset:
    """Open the split that suits the purpose, and say which. Problems wait for `as_dataset`.

    Several datasets are joined. Each takes only those options that it has a use for.
    """
    sources = [data] if isinstance(data, str | os.PathLike) else list(data)
    given = {k: v for k, v in options.items() if v is not None and v is not False}
    datasets, unused = [], set(given)
    for path in sources:
        if isinstance(path, Dataset):
            datasets.append(path)
            continue
        own = _options_for(path, given) if sources[1:] else given
        found = read_dataset(path, **own)
        unused -= own.keys()
        _log_notes(found)
        split = own.get("split")
        found, which = (found, f"the {split} split") if split else choose_split(found, purpose)
        log.info("Using %s of %s (%s): %s.", which, path, found.layout, plural(len(found), "image"))
        datasets.append(found)
    if unused:
        raise InputError(
            f"{', '.join(sorted(unused))}: none of these datasets needs it; to force it on one, "
            "open that one with open_dataset"
        )
    return join(datasets)


def _options_for(path: StrPath, given: dict[str, Any]) -> dict[str, Any]:
    """Those that one of several datasets has a use for.

    Folders apply where files are missing without them, and class tables where names are.
    """

    def taking(*keys: str) -> dict[str, Any]:
        return {key: given[key] for key in keys if key in given}

    if not given:
        return {}
    places, data = ("undrawn", "images", "masks", "layout"), None
    for keys in (
        places[:1],
        places[:2],
        places,
        (*places, "attribute"),
        (*places, "classes", "instances", "unlabelled"),
    ):
        with suppress(InputError):  # the last one is raised when the dataset is opened
            own, data = taking(*keys), None
            if not (data := read_dataset(path, **own)).problems:
                break
    if data is None:
        return own
    own |= taking("classes", "instances") if data.unnamed else {}
    own |= taking("attribute") if data.layout == gis.LAYOUT else {}
    own |= taking("split") if split_name(given.get("split", "")) in data.splits else {}
    with suppress(InputError):  # it may have no such class, or no ids
        if "unlabelled" in given and read_dataset(path, **own | taking("unlabelled")):
            own |= taking("unlabelled")
    return own


def choose_split(data: Dataset, purpose: Purpose) -> tuple[Dataset, str]:
    """The images to train or test on, and a few words on which they are."""
    for split in ("train",) if purpose == "train" else ("test", "val"):
        if split in data.splits:
            loose = sum(not entry.splits for entry in data.entries)
            aside = f" (not the {plural(loose, 'image')} in no split)" * bool(loose)
            return data.split(split), f"the {split} split{aside}"
    rest = [i for i, entry in enumerate(data.entries) if entry.splits.isdisjoint(("test", "val"))]
    if 0 < len(rest) < len(data):
        return data.subset(rest), "all but the val and test splits"
    return data, "all"


def read_dataset(path: StrPath, split: str | None = None, **options: Any) -> Dataset:
    """As `open_dataset`, but what is wrong with single files stays in the dataset's `problems`."""
    keys = "images", "masks", "classes", "unlabelled"
    images, masks, classes, unlabelled = (options.pop(key, None) for key in keys)
    undrawn, layout = options.get("undrawn"), options.get("layout")
    if undrawn not in (None, "background", "unlabelled"):
        raise InputError(f"undrawn is 'background' or 'unlabelled', not {undrawn!r}")
    if layout not in (None, *READERS):
        raise InputError(f"layout is one of {', '.join(READERS)}, not {layout!r}")
    given = unlabelled if isinstance(unlabelled, list | set) else [unlabelled]
    values = [parse_value(value) for value in given if value is not None]
    table = None if classes is None else as_table(classes)
    in_masks = [value for value in values if not isinstance(value, str)]
    source = Source(*locate(path, images, masks), table, in_masks, **options)
    if not layout and (masks or source.attribute or str(path).lower().endswith(vectors.SUFFIXES)):
        layout = "folders" if masks else "gis"
    data = recognise(source, layout)
    # Another tool's files can look like masks that lack their images.
    if (data is None or not data and data.layout == folders.LAYOUT) and (
        why := advice(source.files)
    ):
        raise InputError(why)
    if data is None:
        raise InputError(unknown_layout(path, source.files, layout))
    if not data.entries:
        _refuse(data.problems)
        hint = "" if images else " If the images are elsewhere, name their folder with --images."
        summary = f"{path}: is laid out as {data.layout}, but no image has labels.{hint}"
        raise InputError("\n".join([summary, *first_lines(data.notes, 6)]))
    data.problems.extend(_leaks(data))
    if undrawn:
        data = replace(data, undrawn_background=False)
    if names := [value for value in values if isinstance(value, str)]:
        indices = match_classes(names, data.classes)
        if -1 in indices:
            wrong = names[indices.index(-1)]
            raise InputError(f"--unlabelled: {wrong!r} is none of {', '.join(data.classes)}")
        data = data.without([data.classes[index] for index in indices])
    return data if split is None else data.split(split)


def _leaks(data: Dataset) -> list[str]:
    leaked = [e for e in data.entries if "train" in e.splits and e.splits & {"val", "test"}]
    return [
        f"{entry.image}: is in both {' and '.join(sorted(entry.splits & {'train', 'val', 'test'}))}"
        f"{f', as are {len(leaked) - 1:,} more' * (len(leaked) > 1)}; an image that is fitted on "
        "cannot test the fit, so take it out of one split"
        for entry in leaked[:1]
    ]


def _log_notes(data: Dataset) -> None:
    if shown := first_lines(data.notes, 5):
        more = "; `pyscene check` lists them all" if len(shown) < len(data.notes) else ""
        log.warning("%s%s", "\n".join(shown), more)


def _refuse(problems: list[str]) -> None:
    if problems:
        heading = [f"the data has {len(problems)} problems:"] if len(problems) > 1 else []
        raise InputError("\n".join(heading + problems))
