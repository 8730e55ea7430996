"""One reader a layout. Each returns a dataset, or None if the files are not its kind."""

from pyscene.data.layouts import siftflow, stanford

READERS = (siftflow.read, stanford.read)
