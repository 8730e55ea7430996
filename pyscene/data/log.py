"""The "pyscene" logger, which says on standard error what was read and what was left out."""

import logging
import sys

from pyscene.data.names import printable

log = logging.getLogger("pyscene")


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A program that has set up its own logging to the terminal would see each line twice.
        if all(getattr(other, "stream", None) is not sys.stderr for other in logging.root.handlers):
            print(printable(self.format(record)), file=sys.stderr)


log.addHandler(_Terminal())
log.setLevel(log.level or logging.INFO)
