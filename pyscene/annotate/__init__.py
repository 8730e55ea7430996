"""Interactive segmentation: paint a little, and the whole image fills in.

`session` holds all the logic, and `server` translates between it and the page in `static`. On the
disk, a `project` keeps the classes and each image's `annotation`. The live `predictor` works on an
image's `features` and the `memory` of other images, while `fitting` trains a model in a process of
its own, at times that `scheduling` chooses. `trials` say whether that model helps.
"""

from pyscene.annotate.session import Session
from pyscene.annotate.storage import Conflict

__all__ = ["Conflict", "Session"]
