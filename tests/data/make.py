"""Small generated images, masks and exports."""

import base64
import io
import json
from pathlib import Path

import numpy as np
from PIL import Image

HEIGHT, WIDTH = 24, 36
RED, GREEN, BLUE, BLACK, WHITE = (200, 20, 20), (20, 200, 20), (20, 20, 200), (0, 0, 0), (255,) * 3


def photo(seed=0, height=HEIGHT, width=WIDTH):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def bands(*values, dtype=np.uint8):
    """Upright bands of equal width, of ids or of colours."""
    row = np.array(values, dtype)[np.arange(WIDTH) * len(values) // WIDTH]
    return np.stack([row] * HEIGHT)


def paletted(ids, colors):
    mask = Image.fromarray(ids)
    mask.putpalette([channel for color in colors for channel in color])
    return mask


def write(root, files):
    """Write pictures, text, bytes and JSON documents under their paths. None is a photo."""
    for seed, (name, content) in enumerate(files.items()):
        path = Path(root) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = photo(seed) if content is None else content
        content = Image.fromarray(content) if isinstance(content, np.ndarray) else content
        content = json.dumps(content, indent=1) if isinstance(content, dict | list) else content
        if isinstance(content, Image.Image):
            content.save(path, quality=90)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def with_masks(root, *masks, table=None, suffix="png"):
    """images/0.jpg with masks/0.png, and so on."""
    files = {} if table is None else {"classes.txt": table}
    for index, mask in enumerate(masks):
        files |= {f"images/{index}.jpg": None, f"masks/{index}.{suffix}": mask}
    return write(root, files)


def named(data, index=0):
    """A sample's labels as class names, with "" for unlabelled."""
    return np.array([*data.classes, ""])[data[index].labels]


def band_names(data, index=0, count=3):
    """The class in the middle of each of `count` bands."""
    columns = (2 * np.arange(count) + 1) * WIDTH // (2 * count)
    return named(data, index)[HEIGHT // 2, columns].tolist()


def encoded(pixels):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
    return base64.b64encode(stream.getvalue()).decode()


def shape(label, points=((2, 2), (10, 8)), kind="rectangle", **more):
    return {"label": label, "points": [list(point) for point in points], "shape_type": kind, **more}


def labelme(image, *shapes, **more):
    size = {"imageHeight": HEIGHT, "imageWidth": WIDTH}
    return {"shapes": list(shapes), "imagePath": image, "imageData": None, **size, **more}


def box(left, top, right, bottom):
    return [left, top, right, top, right, bottom, left, bottom]


def coco(categories, images):
    """`categories` maps ids to names, and `images` file names to (category, segmentation) pairs."""
    return {
        "categories": [{"id": number, "name": name} for number, name in categories.items()],
        "images": [
            {"id": number, "file_name": name, "height": HEIGHT, "width": WIDTH}
            for number, name in enumerate(images)
        ],
        "annotations": [
            {"image_id": number, "category_id": category, "segmentation": segmentation}
            for number, objects in enumerate(images.values())
            for category, segmentation in objects
        ],
    }


def write_map(path, pixels, **options):
    """A GeoTIFF of H×W×C pixels, each 30 cm wide, as GDAL writes it."""
    import rasterio

    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.3, 0, 5e5, 0, -0.3, 54e5)}
    height, width, count = pixels.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    profile = {"dtype": pixels.dtype, **place, **options}
    with rasterio.open(path, "w", "GTiff", width, height, count, **profile) as file:
        file.write(pixels.transpose(2, 0, 1))
    return path
