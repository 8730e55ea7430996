"""Write labels in the formats of the tools where people correct them.

Each format is a context manager that takes the output folder and the model's classes and colours,
and yields a function that writes one image's labels.
"""

from pyscene.data.writers import coco, cvat, labelme, png
from pyscene.data.writers.jobs import Job, plan

__all__ = ["FORMATS", "Job", "plan"]

FORMATS = {"png": png.writer, "cvat": cvat.writer, "coco": coco.writer, "labelme": labelme.writer}
