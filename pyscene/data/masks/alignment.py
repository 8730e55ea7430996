"""Put a georeferenced label raster on its image's grid."""

from typing import Any

import numpy as np

from pyscene.data.images import is_tiff_file
from pyscene.data.rasters import open_raster
from pyscene.data.tiffs import without_map_warnings
from pyscene.data.tree import File
from pyscene.errors import InputError

_ANY_CRS = "EPSG:3857"  # warping needs one, even where both grids lie in the same plane


def on_grid_of(image: File, labels: np.ndarray, place: dict[str, Any], mask: File) -> np.ndarray:
    """Resample by nearest neighbour. Pixels of the image outside the mask are unlabelled."""
    if "transform" not in place or not is_tiff_file(image):
        return labels
    with open_raster(image, str(image), 0) as raster:
        target, shape = raster.georeference, raster.shape
    if "transform" not in target:
        return labels
    crs, target_crs = place.get("crs"), target.get("crs")
    if not crs or not target_crs or crs == target_crs:
        if (place["transform"], labels.shape) == (target["transform"], shape):
            return labels
        crs = target_crs = _ANY_CRS

    from rasterio.warp import reproject

    aligned = np.zeros(shape, np.int16)
    try:
        with without_map_warnings():
            reproject(
                labels + np.int16(2),  # so that 0 is left for what lies outside
                aligned,
                src_transform=place["transform"],
                src_crs=crs,
                dst_transform=target["transform"],
                dst_crs=target_crs,
            )
    except Exception as error:  # GDAL's errors share no public class
        raise InputError(f"{mask}: cannot be put on the grid of {image} ({error})") from error
    if not aligned.any():
        raise InputError(
            f"{mask}: by its georeference it covers no part of {image}; correct that, or remove "
            "it if the two match pixel for pixel (`gdal_edit -unsetgt`)"
        )
    return np.maximum(aligned - np.int16(2), -1)
