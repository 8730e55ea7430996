"""Where one image's outputs lie, whose they are, and whether they are up to date."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pyscene.batch.backups import back_up
from pyscene.batch.jobs import OVERLAY, Job, taken
from pyscene.errors import InputError
from pyscene.export import checked_json, labelme, overlay, png, tiff, video
from pyscene.export.overwrite import Inspect, Record, kept, read_record
from pyscene.export.sidecars import remove_sidecars, replacing_raster
from pyscene.files import atomic_write

OBJECTS, OVERLAY_VIDEO = ".objects.json", ".overlay.mp4"
CONFIDENCE = (".confidence.png", ".confidence.tif")
DERIVED = (OVERLAY, OBJECTS, *CONFIDENCE)
"""The outputs that go with a file of labels."""
SHAPES = {"labelme": ".json", "geojson": ".geojson", "yolo": ".txt"}
"""The suffixes of the formats that have a file of shapes for each image."""
_INSPECT: dict[str, Inspect] = {
    "png": png.inspect,
    "tif": tiff.inspect,
    "jpg": overlay.inspect,
    "mp4": video.inspect,
    "json": checked_json.inspect,
    "geojson": checked_json.inspect,
}


@dataclass(frozen=True)
class RunConfig:
    """What is the same for all images of a run. Most are the arguments of `label_files`."""

    output: Path
    format: str
    overlay: bool
    objects: bool
    confidence: bool
    min_area: int
    digest: str
    """The model's."""
    owner: str
    """Of the temporary files."""
    yolo_ids: tuple[int, ...] = ()

    def hidden(self, name: str) -> Path:
        """Where an image's part of a file for all images lies, so that a run can be resumed."""
        return self.output / ".masks" / name


class Outputs:
    """The files of one image or frame, each known by its suffix.

    Args:
        content: A hash of the input file.
        sidecars: Anything in other files that the outputs depend on.
    """

    def __init__(
        self,
        job: Job,
        config: RunConfig,
        content: str,
        frame: int | None = None,
        sidecars: str = "",
    ) -> None:
        self.job, self.config, self.content, self.frame = job, config, content, frame
        self.name, self.source = job.name, f"{job.place}-{content}"
        if frame is not None:  # a video's frames are named as CVAT names them
            self.name += f"/frame_{frame:06}" if job.is_video else f"/{frame:04}"
        parts = ascii((content, frame, sidecars, config.digest, config.min_area))
        self._origin = hashlib.sha256(parts.encode()).hexdigest()[:16]

    def path(self, suffix: str) -> Path:
        if suffix == OBJECTS or (suffix == ".png" and self.config.format != "png"):
            return self.config.hidden(self.name + suffix)
        return self.config.output / ("labels/" * (suffix == ".txt") + self.name + suffix)

    def record(self, suffix: str) -> Record:
        """What an output holds if it is up to date."""
        record: Record = {"origin": self._origin, "source": self.source}
        if suffix == ".json" and self.frame is None:
            record["link"] = labelme.path_to(self.job.image, self.path(suffix))
        if suffix == ".txt":
            record["link"] = list(self.config.yolo_ids)
        return record

    def current(self, suffix: str) -> Record:
        """The record of an output that is up to date. It is empty for one that is to be made."""
        found, wanted = self._found(suffix), self.record(suffix)
        return found if all(found.get(k) == wanted.get(k) for k in ("origin", "link")) else {}

    @contextmanager
    def replacing(self, suffix: str) -> Iterator[Path]:
        path, owner = self.path(suffix), self.config.owner
        with replacing_raster(path, lambda _: self._found(suffix), owner) as temporary:
            yield temporary

    def save_text(self, text: bytes, record: Record) -> None:
        """A YOLO file has no room for a record, so that lies in a hidden file."""
        with self.replacing(".txt") as temporary:
            temporary.write_bytes(text)
            if self._found(".txt"):
                self.path(".txt").unlink(missing_ok=True)  # so that a kill leaves no odd pair
            with atomic_write(self._text_record(), self.config.owner) as hidden:
                checked_json.save(hidden, {}, record | {"text": hashlib.sha256(text).hexdigest()})

    def remove_stale(self, suffixes: Iterable[str]) -> bool:
        """Remove those that an earlier model or version of the image left, and say if any were."""
        removed = False
        for suffix in suffixes:
            try:
                found = self._found(suffix)
            except InputError:
                continue
            if found and found.get("origin") != self._origin:
                remove_sidecars(self.path(suffix))
                self.path(suffix).unlink(missing_ok=True)
                removed = True
        return removed

    def _found(self, suffix: str) -> Record:
        """The record in an output that may be replaced."""
        path = self.path(suffix)
        if suffix in self.job.barred and path == self.config.output / (self.job.name + suffix):
            raise InputError(f"{path}: is an input; choose another output folder")
        if suffix != ".txt":
            found = read_record(path, _INSPECT[suffix.rpartition(".")[2]])
        elif not path.exists():
            return {}
        else:
            found = read_record(self._text_record(), checked_json.inspect)
            if found.get("text") != hashlib.sha256(path.read_bytes()).hexdigest():
                raise kept(path)
        if found and not self.job.owns(found.get("source", ""), self.content):
            raise taken(path, self.job.image)
        if not found.get("source", "").endswith(self.content) and path.is_file():
            back_up(path, self.config.output, self.job.backup, self.config.owner)
        return found

    def _text_record(self) -> Path:
        return self.config.hidden(f"{self.name}.yolo.json")
