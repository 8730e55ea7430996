"""Runs in this process, and runs in another that meet with an accident."""

import csv
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

from pyscene.batch import label_files
from pyscene.cli import main


def label(*arguments, **options):
    """On the CPU, since tests compare files byte for byte."""
    return list(label_files(*arguments, **{"device": "cpu"} | options))


def made(outcomes):
    """The names of the images that were labelled anew."""
    return [outcome.image.name for outcome in outcomes if outcome.output and not outcome.reused]


def errors(outcomes):
    return [outcome.error for outcome in outcomes if outcome.error]


def contents(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def rows(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def suffer(accident, moment, *arguments):
    """Run `pyscene label` with a limit on the size of files, or a signal as one is put in place."""
    command = [sys.executable, "-B", "-m", __name__, accident, moment, "label", *arguments]
    command += ["--device", "cpu"]
    root = Path(__file__).parents[2]
    return subprocess.run(list(map(str, command)), cwd=root, capture_output=True, text=True)


def _prepare(accident, moment):
    def on_event(event, arguments):
        if event == "os.rename" and os.fspath(arguments[1]).endswith(moment):
            os.kill(os.getpid(), signal.Signals[accident])

    if accident == "limit":
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(moment),) * 2)
    else:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        sys.addaudithook(on_event)


if __name__ == "__main__":
    _prepare(*sys.argv[1:3])
    main(sys.argv[3:])
