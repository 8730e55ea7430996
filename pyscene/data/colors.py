"""Default class colours."""

import colorsys
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence

Color = tuple[int, int, int]

BLACK = (0, 0, 0)
LUMA = (0.299, 0.587, 0.114)  # the weights of red, green and blue in a grey


def from_hex(text: str) -> Color:
    red, green, blue = bytes.fromhex(text.removeprefix("#"))
    return red, green, blue


def to_hex(color: Color) -> str:
    return "#" + bytes(color).hex()


_ALIKE = 60  # a distance in RGB
_DISTINCT = (
    "e6403c 2f7de1 3db54a ffc61e 9b51e0 18c5d6 ff8324 f25cc1 a8dc28 0f857a "
    "9c5a2b c7b3ff 8f1440 9af0c4 23338f ffc9a3 7d7f14 ffa3b5 8ea6b8 fff59a"
)
# Classes of outdoor scenes look like themselves, yet differ from their usual neighbours.
_NAMED = """
    awning:ff6f91 background:000000 balcony:b5179e bird:ff9ff3 boat:ff7b00 bridge:a4508b
    building:e2674a bus:ffb000 car:7b3ff2 cow:6b3e26 crosswalk:f4f1de desert:e9a23b door:8c1c13
    fence:c9a66b field:c5c934 foreground:f0329b grass:8ad43c moon:d8dcf0 mountain:9a7350
    person:ff1f5a plant:35c98a pole:f7e733 river:19b5c2 road:6c6f85 rock:a39b8f sand:f3d98b
    sea:1659c9 sidewalk:cdb4db sign:00e5d0 sky:62b8ff staircase:5e3c99 streetlight:fff3a0
    sun:ffd60a tree:1e8a3c water:1467d6 window:ffd9a0
"""
_NATURAL = {name: from_hex(color) for name, color in re.findall(r"(\w+):(\w+)", _NAMED)}


def pack(color: Color) -> int:
    """A colour as one number, 0xRRGGBB."""
    return int.from_bytes(bytes(color), "big")


def unpack(value: int) -> Color:
    return value >> 16 & 255, value >> 8 & 255, value & 255


def voc_color(index: int) -> Color:
    """PASCAL VOC's colour for an id: its bits go to the channels in turn, from the top down."""
    red, green, blue = (
        sum((index >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(8))
        for channel in range(3)
    )
    return red, green, blue


def palette(n: int, taken: Iterable[Sequence[int]] = ()) -> tuple[Color, ...]:
    """`n` colours that differ from each other and from those `taken`."""
    used = {tuple(color) for color in taken}
    colors: list[Color] = []
    for color in _candidates(used.copy()):
        if len(colors) == n:
            break
        if color not in used:
            used.add(color)
            colors.append(color)
    return tuple(colors)


def class_colors(classes: Sequence[str], given: Sequence[Color | None] = ()) -> tuple[Color, ...]:
    """A colour of its own for each class: the given one, else a natural one, else any."""
    chosen: dict[Color, int] = {}
    natural = [_NATURAL.get(name.lower()) for name in classes]
    colors: dict[int, Color] = {}
    for index, color in (*enumerate(given), *enumerate(natural)):
        if color and index not in colors and chosen.setdefault(color, index) == index:
            colors[index] = color
    spare = iter(palette(len(classes) - len(colors), chosen))
    return tuple(colors.get(index) or next(spare) for index in range(len(classes)))


def _candidates(taken: set[tuple[int, ...]]) -> Iterator[Color]:
    for color in map(from_hex, _DISTINCT.split()):
        if all(math.dist(color, other) > _ALIKE for other in taken):
            yield color
    for step in itertools.count(1):  # irrational strides spread evenly and never repeat
        hue, saturation, value = (step * stride % 1 for stride in (0.618034, 0.754878, 0.569840))
        rgb = colorsys.hsv_to_rgb(hue, 0.4 + 0.6 * saturation, 0.5 + 0.5 * value)
        red, green, blue = (round(255 * channel) for channel in rgb)
        yield red, green, blue
