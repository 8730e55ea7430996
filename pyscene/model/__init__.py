"""The model: its parts, the ``Segmenter`` that joins them, and its file."""

from pyscene.model.config import Settings
from pyscene.model.segmenter import Beliefs, Segmenter
from pyscene.model.state import ModelState

__all__ = ["Beliefs", "ModelState", "Segmenter", "Settings"]
