"""The segmenter, its memory, its result and its file."""

from pyscene.model.explanation import Explanation
from pyscene.model.model import Model
from pyscene.model.result import Result
from pyscene.model.settings import Settings
from pyscene.model.store import BUNDLED, editing, label, load

__all__ = ["BUNDLED", "Explanation", "Model", "Result", "Settings", "editing", "label", "load"]
