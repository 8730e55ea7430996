"""From a mask's values to labels."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pyscene.data.colors import Color, to_hex, unpack
from pyscene.data.masks import pixels
from pyscene.data.masks.alignment import on_grid_of
from pyscene.data.names import means_unlabelled
from pyscene.data.tree import File
from pyscene.errors import InputError

_UNKNOWN = -2


@dataclass(frozen=True)
class LabelMap:
    """The class name of every value that may occur: an id, or a packed colour."""

    names: dict[int, str]
    colors: dict[str, Color] = field(default_factory=dict)
    blended: frozenset[int] = frozenset()
    by_color: bool = False
    decoding: pixels.Decoding = pixels.Decoding()

    @cached_property
    def classes(self) -> list[str]:
        return [name for name in dict.fromkeys(self.names.values()) if not means_unlabelled(name)]

    def read(
        self, file: File, _size: tuple[int, int], image: File | None = None, page: int | None = None
    ) -> np.ndarray:
        """A mask's labels. If it and the `image` are both georeferenced, on the image's grid."""
        mask = pixels.open_mask(file, page, self.decoding)
        if mask.kind == "colour" and not self.by_color and (mask.values > 0).any():
            raise InputError(f"{file}: holds colours, but this dataset's masks hold ids")
        values = mask.colors_of(mask.values) if self.by_color else mask.values
        is_byte = values.dtype == np.uint8
        labels = self._look_up(np.arange(256))[values] if is_byte else self._look_up(values)
        if labels.min() == _UNKNOWN:
            value = self.show(int(values.flat[labels.argmin()]))
            raise InputError(f"{file}: has {value}, which is no class of this dataset")
        return on_grid_of(image, labels, mask.georeference, file) if image else labels

    def show(self, value: int) -> str:
        if value == pixels.NODATA:
            return "nodata"
        if value == pixels.CLEAR and self.by_color:
            return "transparent pixels"
        return f"colour {to_hex(unpack(value))}" if self.by_color else f"id {value}"

    def describe_unlabelled(self) -> str:
        parts = [self.show(value) for value, name in self.names.items() if means_unlabelled(name)]
        if len(parts) > 4:
            parts[3:] = [f"{len(parts) - 3} more"]
        return ", ".join(parts + ["blended pixels"] * bool(self.blended)) or "nothing"

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        index = {name: label for label, name in enumerate(self.classes)}
        labels = dict.fromkeys([pixels.NODATA, *self.blended], -1)
        labels |= {value: index.get(name, -1) for value, name in self.names.items()}
        values = sorted(labels)
        return np.array(values), np.array([labels[value] for value in values], np.int16)

    def _look_up(self, values: np.ndarray) -> np.ndarray:
        known, labels = self._sorted
        places = np.searchsorted(known, values).clip(max=len(known) - 1)
        return np.where(known[places] == values, labels[places], np.int16(_UNKNOWN))
