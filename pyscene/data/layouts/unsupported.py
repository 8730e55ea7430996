"""Exports that cannot be read, and what to export in their place."""

import re
from contextlib import suppress
from typing import Any

from pyscene.data.tree import File
from pyscene.errors import InputError

_LABEL_STUDIO = (
    'In Label Studio, export "Brush labels to COCO", or "COCO" for polygons, with the images'
)
_VIA = "is from the VGG Image Annotator (VIA); there, choose Export Annotations (COCO format)"
_YOLO_BOX = re.compile(r"\d+(\s+[\d.e-]+){4}")
_BRUSH = re.compile(r"task-\d+-annotation-\d+-by-.*\.(png|npy)")


def advice(files: list[File]) -> str | None:
    """Why these files are no dataset, if they come from a tool that is known."""
    for file in files:
        if _BRUSH.fullmatch(file.name):
            return f"{file}: is a brush layer that does not name its image. {_LABEL_STUDIO}"
        with suppress(InputError):
            if file.name.endswith(".json") and (reason := _about(file.read_json())):
                return f"{file}: {reason}"
            if file.name.endswith(".csv") and b"region_shape_attributes" in file.read_bytes():
                return f"{file}: {_VIA}"
            is_text = file.name.endswith(".txt") and "labels" in file.folders
            if is_text and _YOLO_BOX.fullmatch(next(iter(file.read_lines()), "")):
                return (
                    f"{file}: holds YOLO's boxes, but labels need polygons; export for segmentation"
                )
    return None


def _about(document: Any) -> str | None:
    items = list(document.values()) if isinstance(document, dict) else document
    first = items[0] if isinstance(items, list) and items and isinstance(items[0], dict) else {}
    keys = set(document) if isinstance(document, dict) else set()
    if "_via_img_metadata" in keys or first.keys() >= {"filename", "regions"}:
        return _VIA
    if keys >= {"project", "file", "metadata"}:
        return "is a project of VIA 3, which has no export of masks; convert it to COCO"
    if first.keys() >= {"data", "annotations"} or first.keys() >= {"annotator", "annotation_id"}:
        return f"is Label Studio's own JSON. {_LABEL_STUDIO}"
    if keys >= {"size", "objects"}:
        return 'is Supervisely\'s own JSON; there, use "Export to COCO" or "Export as masks"'
    if keys >= {"images", "annotations"}:
        return "holds no masks or polygons, which labels need"
    return None
