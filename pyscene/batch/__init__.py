"""Label whole collections of files: folders, very large images, and either on a cluster.

`runner` plans the `jobs` and hands them out in batches, to `local` threads in this process or to a
`cluster`. Either way a batch goes through `work`, and each of its files' `pages` is one of
the `tasks`, which writes its `outputs`. `summaries` collects them into the tables and exports.
"""

from pyscene.batch.jobs import Outcome
from pyscene.batch.runner import Format, label_files

__all__ = ["Format", "Outcome", "label_files"]
