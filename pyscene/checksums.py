"""Files that end in a hash of their own bytes, which shows whether anybody changed them since.

A format may need a few bytes after the hash, such as a closing quote. They are its `ending`.
"""

import hashlib
import os
from pathlib import Path
from typing import BinaryIO

CHECKSUM_LENGTH = 16
_CHUNK = 1 << 20


def append_checksum(path: Path, ending: bytes = b"") -> None:
    """Put the hash into a finished file, in front of its `ending`."""
    with path.open("r+b") as stream:
        digest = hash_of(stream, leaving=len(ending))
        stream.write(digest.encode() + ending)


def has_checksum(stream: BinaryIO, ending: bytes = b"") -> bool:
    digest = hash_of(stream, leaving=CHECKSUM_LENGTH + len(ending))
    return stream.read() == digest.encode() + ending


def file_has_checksum(path: Path, ending: bytes = b"") -> bool:
    with path.open("rb") as stream:
        return has_checksum(stream, ending)


def hash_of(stream: BinaryIO, leaving: int = 0) -> str:
    """A short hash of a file without its last bytes, at which the stream is left."""
    digest, size = hashlib.sha256(), stream.seek(0, os.SEEK_END) - leaving
    stream.seek(0)
    for start in range(0, size, _CHUNK):
        digest.update(stream.read(min(_CHUNK, size - start)))
    return digest.hexdigest()[:CHECKSUM_LENGTH]
