"""Keep the results of inputs whose paths now hold other bytes.

An edited photo cannot be told from the photo of the same name on the next memory card, whose
predecessor may be gone for good. So both are labelled, and the earlier result is copied first.
"""

import filecmp
import shutil
import time
from datetime import datetime
from pathlib import Path

from pyscene.checksums import hash_of
from pyscene.data.log import log
from pyscene.files import atomic_write

_SUMMARIES = "images.csv classes.csv objects.csv coco.json cvat.zip labels.txt data.yaml"


def backup_name(output: Path) -> str:
    """The folder for a run's copies, dated by the last finished run so that a resume shares it."""
    table = output / "images.csv"
    moment = datetime.fromtimestamp(table.stat().st_mtime if table.exists() else time.time())
    return f"replaced-{moment:%Y%m%d-%H%M%S.%f}"[:-3]


def back_up(path: Path, output: Path, name: str, owner: str) -> None:
    """Copy a file below `output`, with its CRS if that is in a sidecar, into the folder `name`."""
    for file in filter(Path.is_file, (path, Path(f"{path}.aux.xml"))):
        copy = output / name / file.relative_to(output)
        if copy.exists() and not filecmp.cmp(file, copy):  # an unfinished run has been here
            with file.open("rb") as stream:
                copy = copy.with_name(f"{hash_of(stream)}-{copy.name}")
        if not copy.exists():
            with atomic_write(copy, owner) as temporary:
                shutil.copy2(file, temporary)


def back_up_summaries(output: Path, name: str, owner: str) -> None:
    for file in _SUMMARIES.split():
        back_up(output / file, output, name, owner)
    log.warning("Some inputs may have changed. Their earlier results are in %s.", output / name)
