"""Why some files are no dataset, and what to export in their place."""

import re
from collections import Counter
from contextlib import suppress
from typing import Any

from pyscene.data.names import first_lines
from pyscene.data.tree import File
from pyscene.errors import InputError

_LABEL_STUDIO = (
    'In Label Studio, export "Brush labels to COCO", or "COCO" for polygons, with the images'
)
_WHAT_WORKS = """\
These open as they are, as a folder or a zip:
  images/ beside masks/, labels/ or annotations/; img_dir/ beside ann_dir/; a.jpg beside a_mask.png
  PASCAL VOC, CVAT ("Segmentation mask 1.1"), Roboflow ("Semantic Segmentation Masks"), labelme,
  COCO instances and panoptic, YOLO polygons, "CVAT for images", a binary mask for each class,
  a shapefile, GeoPackage or GeoJSON beside GeoTIFFs, ADE20K, Cityscapes, SIFT Flow, Stanford
For any other arrangement, name its folders with --images and --masks."""
_VIA = "is from the VGG Image Annotator (VIA); there, choose Export Annotations (COCO format)"
_YOLO_BOX = re.compile(r"\d+(\s+[\d.e-]+){4}")
_BRUSH = re.compile(r"task-\d+-annotation-\d+-by-.*\.(png|npy)")


def unknown_layout(path: object, files: list[File], layout: str | None) -> str:
    wanted = f"in the layout {layout}" if layout not in (None, "folders") else "that pyscene knows"
    return f"{path}: holds no dataset {wanted}. {_found(files)}\n{_WHAT_WORKS}"


def _found(files: list[File]) -> str:
    kinds = Counter(
        (file.folders and file.path.parts[0], file.path.suffix.lower()) for file in files
    )
    lines = [
        f"  {count} {suffix or 'other'} in {top or '.'}/"
        for (top, suffix), count in kinds.most_common()
    ]
    return "\n".join(["Its files are:", *first_lines(lines, 8)]) if files else "It is empty."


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
