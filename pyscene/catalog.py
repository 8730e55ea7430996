"""The names of the bundled models and of the default backbone, for use without torch."""

from pathlib import Path

BUNDLED = ("outdoor", "outdoor-dinov2")
BUNDLED_FOLDER = Path(__file__).resolve().with_name("bundled")
DEFAULT_BACKBONE = "facebook/dinov2-with-registers-small"
