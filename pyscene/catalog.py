"""What the command line must know about models without importing torch."""

from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from pyscene.errors import InputError
from pyscene.files import StrPath, check_writable

BUNDLED = ("outdoor", "outdoor-dinov2")
BUNDLED_FOLDER = Path(__file__).resolve().with_name("bundled")
DEFAULT_BACKBONE = "facebook/dinov2-with-registers-small"
LARGER_BACKBONE = "facebook/dinov2-with-registers-base"
KIND = "pyscene model"


def check_model_path(path: StrPath) -> None:
    """Refuse to write a model over anything but an empty file or a user's pyscene model."""
    if (path := Path(path)).resolve().parent == BUNDLED_FOLDER:
        raise InputError(f"{path} is among the bundled models, which never change in place.")
    check_writable(path)
    if path.exists() and path.stat().st_size:
        with suppress(SafetensorError), safe_open(path, "np") as file:
            if (file.metadata() or {}).get("format") == KIND:
                return
        raise InputError(f"{path}: exists and is not a model of pyscene's; name another file")
