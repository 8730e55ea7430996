"""From pixels to places and areas, where an image's file says how."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

_LON_LAT, _EQUAL_AREA = "EPSG:4326", "EPSG:6933"
_MICROMETRE = ("um", "micron", "microns", "\\u00B5m", "μm")  # as ImageJ spells it


@dataclass(frozen=True)
class Coordinates:
    """Points are N×2 (x, y), in pixels from the image's top left corner."""

    georeference: dict[str, Any] = field(default_factory=dict)
    """As `Raster.georeference`."""
    calibration: tuple[float, str] | None = None
    """A microscope's area of one pixel, and its unit."""

    def to_map(self, points: np.ndarray) -> np.ndarray:
        from rasterio.transform import xy

        place, (x, y) = self.georeference, points.T.astype(float)
        if transform := place.get("transform"):
            return np.column_stack([x, y, np.ones(len(x))]) @ np.reshape(transform[:6], (2, 3)).T
        if gcps := place.get("gcps"):
            return np.column_stack(xy(gcps, y, x, offset="ul"))
        if rpcs := place.get("rpcs"):
            return np.column_stack(xy(rpcs, y, x, np.full(len(x), rpcs.height_off), offset="ul"))
        return points.astype(float)

    def to_lon_lat(self, points: np.ndarray) -> np.ndarray:
        """A map that is tied to no place on Earth keeps its own coordinates."""
        on_map = self.to_map(points)
        return on_map if (placed := self._project(on_map, _LON_LAT)) is None else placed

    def pixel_areas(self, points: np.ndarray) -> tuple[np.ndarray, str] | None:
        """The area of a pixel at each point, and its unit."""
        if not self.georeference.keys() - {"crs"}:
            size = self.calibration
            return size and (np.full(len(points), size[0]), size[1])
        corners = self.to_map((points[:, None] + [(0, 0), (1, 0), (0, 1)]).reshape(-1, 2))
        planar = _areas(corners)
        if (ground := self._project(corners, _EQUAL_AREA)) is None:
            return planar, "map units²"
        # As a GIS measures it, unless the projection distorts it, as Web Mercator and degrees do.
        return np.where(np.isclose(planar, _areas(ground), 0.01, 0), planar, _areas(ground)), "m²"

    def _project(self, points: np.ndarray, target: str) -> np.ndarray | None:
        from rasterio.crs import CRS
        from rasterio.warp import transform

        place = self.georeference
        if not place.keys() & {"transform", "gcps"}:
            place = {"crs": CRS.from_string(_LON_LAT)} if "rpcs" in place else {}
        if not (crs := place.get("crs")) or not (crs.is_geographic or crs.is_projected):
            return None
        try:
            return np.column_stack(transform(crs, target, *points.T.tolist()))
        except Exception:  # PROJ's errors have no public class; it may be a map of Mars
            return None


def read_calibration(path: Path) -> tuple[float, str] | None:
    """From a TIFF of ImageJ or in OME's format. Other files' resolution is that of a print."""
    from tifffile import TiffFile

    with TiffFile(path) as tiff, suppress(ElementTree.ParseError, KeyError, ValueError):
        if tiff.ome_metadata:
            for pixels in ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Pixels"):
                sides = [float(pixels.attrib[f"PhysicalSize{axis}"]) for axis in "XY"]
                return _calibration(sides, [pixels.get(f"PhysicalSize{a}Unit", "µm") for a in "XY"])
        unit = (tags := tiff.imagej_metadata or {})["unit"]
        if unit not in ("pixel", "pixels") and all(density := tiff.pages.first.resolution):
            return _calibration([1 / side for side in density], [unit, tags.get("yunit", unit)])
    return None


def _calibration(sides: list[float], units: list[str]) -> tuple[float, str]:
    across, down = ("µm" if unit in _MICROMETRE else unit for unit in units)
    return sides[0] * sides[1], f"{across}²" if across == down else f"{across}·{down}"


def _areas(corners: np.ndarray) -> np.ndarray:
    """Of parallelograms that are each given by three corners."""
    corners = corners.reshape(-1, 3, 2)
    return np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1]))
