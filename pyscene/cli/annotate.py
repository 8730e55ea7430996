"""pyscene annotate"""

import os
import sys
import threading
import webbrowser
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pyscene.cli.options import Device
from pyscene.cli.terminal import say
from pyscene.errors import InputError


def annotate(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="The images to label.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="Where the masks are, or will be.")
    ],
    model: Annotated[
        str | None, Option("--model", "-m", metavar="M", help="A model to start from.")
    ] = None,
    port: Annotated[
        int, Option(metavar="N", min=0, max=65535, show_default="any free one", help="The port.")
    ] = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    backbone: Annotated[
        str | None, Option(metavar="NAME", help="Another backbone's hub name or folder.")
    ] = None,
    device: Device = None,
) -> None:
    """Paint masks in the browser, while a prediction fills in the rest of each image."""
    if not folder.is_dir():
        raise InputError(f"{folder}: is not a folder")
    if not all(map(find_spec, ("pydantic", "starlette", "uvicorn"))):
        raise InputError("annotate needs its extra: pip install 'pyscene-labeling[annotate]'")
    import uvicorn

    from pyscene.annotate import Session, server

    settings = {"backbone": backbone} if backbone else {}
    with (
        server.listen(port) as listener,
        closing(
            Session(folder, output, model, device=device, background=True, **settings)
        ) as session,
        suppress(KeyboardInterrupt),
    ):
        for note in session.project.notes:
            say(note)
        app, site = server.create_app(session), f"http://{server.HOST}:{listener.getsockname()[1]}"
        print(f"{site}/{app.token}/", flush=True)
        say(f"Each stroke is saved in {output} as you paint. Ctrl+C ends.")
        if not no_browser and _has_screen():
            address = f"{site}/{app.ticket}"
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        uvicorn.Server(server.configure(app)).run([listener])


def _has_screen() -> bool:
    """Without one, `webbrowser` would start a text browser in this terminal."""
    return sys.platform != "linux" or any(map(os.getenv, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
