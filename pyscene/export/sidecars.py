"""The files that GIS tools put beside a raster, and that GDAL prefers to the raster itself."""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyscene.export.overwrite import Inspect, read_record
from pyscene.files import atomic_write

# What pyscene writes, and what GDAL computes from the pixels.
_DERIVED = re.compile(
    rb"</|<(PAMDataset|PAMRasterBand|SRS|Metadata|Hist\w+|BucketCount|IncludeOutOfRange|"
    rb'Approximate|MDI key="(STATISTICS_\w+|AREA_OR_POINT|INTERLEAVE|COMPRESSION))\b'
)


@contextmanager
def replacing_raster(path: Path, inspect: Inspect, owner: str = "") -> Iterator[Path]:
    """`overwrite.replacing`, which also swaps the old file's sidecars for the new one's."""
    with atomic_write(path, owner) as temporary:
        written = Path(f"{temporary}.aux.xml")  # for a CRS that a GeoTIFF cannot hold
        try:
            yield temporary
            read_record(path, inspect)
            remove_sidecars(path)
            if written.exists():
                written.replace(f"{path}.aux.xml")
        finally:
            written.unlink(missing_ok=True)


def remove_sidecars(raster: Path) -> None:
    """One that may hold a user's work, such as a table of categories, is renamed instead."""
    Path(f"{raster}.ovr").unlink(missing_ok=True)
    for path in (Path(f"{raster}.aux.xml"), Path(f"{raster}.msk")):
        if not path.is_file():
            continue
        if path.suffix == ".xml" and b"<" not in _DERIVED.sub(b"", path.read_bytes()):
            path.unlink(missing_ok=True)
        else:
            path.rename(f"{path}.{secrets.token_hex(3)}.bak")
