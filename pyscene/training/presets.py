"""Presets: a network, how it votes, and how it is trained."""

from typing import Any, NamedTuple

from pyscene.errors import InputError
from pyscene.model.settings import Settings
from pyscene.training.recipe import Recipe


class Preset(NamedTuple):
    settings: Settings
    recipe: Recipe

    def changed(self, **changes: Any) -> "Preset":
        """Change fields of the settings, of their architecture and of the recipe, by name."""
        settings = {k: v for k, v in vars(self.settings).items() if k not in STRUCTURE}
        groups = [settings, dict(self.settings.architecture), dict(vars(self.recipe))]
        for name, value in changes.items():
            group = next((group for group in groups if name in group), None)
            if group is None:
                known = ", ".join(sorted(name for group in groups for name in group))
                raise InputError(f"This preset has no setting {name!r}. It has: {known}.")
            group[name] = value
        return Preset(Settings(self.settings.network, groups[1], **settings), Recipe(**groups[2]))


STRUCTURE = ("network", "architecture")

# 65×65 pixels to 64 features through three subsamplings, as in the paper, but with small filters.
LAYERS = [
    (5, 32, "stride"),
    (3, 64, "stride"),
    (3, 96, "stride"),
    (3, 128, "none"),
    (3, 128, "none"),
    (3, 128, "none"),
    (1, 64, "none"),
]
_CONTEXT = {"context": True, "scales": 1, "widths": (16, 64, 256), "features": 64}

PRESETS = {
    "paper": Preset(Settings("patch", {"layers": LAYERS}), Recipe()),
    "context": Preset(Settings("context", _CONTEXT), Recipe(crop=128, batch_size=8)),
    "context-multiscale": Preset(
        Settings("context", _CONTEXT | {"scales": 3}), Recipe(crop=128, batch_size=8)
    ),
}
