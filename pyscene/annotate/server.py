"""HTTP for a `Session`, and the guards that keep everybody else out.

The secret is the first part of every path. A cookie would go to every other port of this host too.
"""

import json
import re
import secrets
import socket
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import uvicorn
from pydantic import ValidationError, validate_call
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pyscene.annotate.picture import Crop
from pyscene.annotate.session import Session
from pyscene.annotate.storage import Conflict
from pyscene.errors import InputError
from pyscene.files import describe

HOST, MAX_BODY = "127.0.0.1", 1 << 20
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # a tunnel may use any port
_HEADERS = {
    b"content-security-policy": b"default-src 'self'; base-uri 'none'; form-action 'none'; "
    b"frame-ancestors 'none'",
    b"cross-origin-resource-policy": b"same-origin",
    b"referrer-policy": b"same-origin",
    b"x-content-type-options": b"nosniff",
    b"cache-control": b"no-store",
}


class Guard:
    """Pass on only requests that bear the token, for this machine's name, from the page itself.

    Attributes:
        ticket: Leads to the token once. A browser's command line can be read by other users.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token, self.ticket = app, token, secrets.token_urlsafe(24)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS.items()]
            await send(message)

        await self._choose(scope)(scope, receive, send_with_headers)

    def _choose(self, scope: Scope) -> ASGIApp:
        headers, given = Headers(scope=scope), scope["path"][1:].partition("/")[0].encode()
        host = headers.get("host", "")
        if not _OWN_HOST.fullmatch(host) or headers.get("origin") not in (None, f"http://{host}"):
            return PlainTextResponse(f"This page is served only as {HOST} or localhost.", 403)
        if secrets.compare_digest(given, self.token.encode()):
            return self.app
        if secrets.compare_digest(given, self.ticket.encode()):
            self.ticket = secrets.token_urlsafe(24)
            return RedirectResponse(f"/{self.token}/")
        return PlainTextResponse("Open the whole address that `pyscene annotate` printed.", 403)


def create_app(session: Session) -> Guard:
    """Each call is a POST to `api/NAME`, with its arguments as a JSON object."""

    def project() -> dict[str, Any]:
        folder, output = session.project.folder, session.project.output
        names = [path.relative_to(folder).as_posix() for path in session.project.images]
        return {"folder": folder.name, "output": str(output), "images": names}

    def picture(
        index: int,
        crop: Crop | None = None,
        around: tuple[int, int] | None = None,
        bands: tuple[int, ...] = (),
        brightness: float = 0,
        contrast: float = 0,
    ) -> Response:
        look: dict[str, Any] = {"bands": bands, "brightness": brightness, "contrast": contrast}
        if around:
            content, kind = session.surroundings(index, *around, **look)
        else:
            content, kind = session.picture(index, crop, **look)
        return Response(content, media_type=kind)

    def overlay(index: int, crop: Crop | None = None, doubt: bool = False) -> Response:
        labels, levels, serial = session.overlay(index, crop, doubt)
        content = zlib.compress(labels.tobytes() + levels.tobytes(), 1)
        headers = {"content-encoding": "deflate", "serial": str(serial)}
        return Response(content, headers=headers, media_type="application/octet-stream")

    calls: list[Callable[..., Any]] = [
        *(project, picture, overlay, session.state, session.describe, session.explain),
        *(session.brush, session.polygon, session.fill, session.accept, session.undo, session.redo),
        *(session.set_class, session.start, session.stop),
    ]
    token = secrets.token_urlsafe(24)
    routes = [Route(f"/api/{call.__name__}", _endpoint(call), methods=["POST"]) for call in calls]
    page = Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return Guard(Starlette(routes=[Mount(f"/{token}", routes=[*routes, page])]), token)


def _endpoint(call: Callable[..., Any]) -> Callable[[Request], Any]:
    checked = validate_call(call)

    async def endpoint(request: Request) -> Response:
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > MAX_BODY:
                return _json({"error": f"A request's limit is {MAX_BODY:,} bytes."}, 413)
        try:
            arguments = {**json.loads(body or b"{}")}
        except (ValueError, TypeError, RecursionError):
            return _json({"error": "The arguments are a JSON object."}, 400)
        try:
            result = await run_in_threadpool(lambda: checked(**arguments))
        except ValidationError as error:
            first = error.errors()[0]
            return _json({"error": f"{'.'.join(map(str, first['loc']))}: {first['msg']}"}, 400)
        except InputError as error:
            return _json({"error": str(error)}, 409 if isinstance(error, Conflict) else 400)
        except OSError as error:
            return _json({"error": describe(error)}, 507)
        return result if isinstance(result, Response) else _json(result)

    return endpoint


def _json(content: Any, status: int = 200) -> Response:
    """In ASCII, since a file's name need not be valid Unicode."""
    return Response(json.dumps(content), status, media_type="application/json")


def listen(port: int) -> socket.socket:
    """Port 0 is any free one."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(f"Port {port} cannot be used ({error.strerror}). Try another.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def configure(app: Guard) -> uvicorn.Config:
    """Requests are not logged, since their paths hold the token."""
    options: dict[str, Any] = {"ws": "none", "lifespan": "off", "proxy_headers": False}
    return uvicorn.Config(app, log_config=None, access_log=False, **options)
