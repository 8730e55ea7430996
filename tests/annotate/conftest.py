import threading
from contextlib import ExitStack, closing

import pytest
import uvicorn

from pyscene.annotate import Session, server
from tests.annotate.painting import add_classes, write_scenes


@pytest.fixture
def photos(tmp_path):
    return write_scenes(tmp_path / "photos", ["a.png", "b.png", "later/c.png"])


@pytest.fixture
def masks(tmp_path):
    return tmp_path / "masks"


@pytest.fixture
def start(photos, masks, tiny):
    """Opens a session, after closing the one before."""
    with ExitStack() as stack:

        def start(folder=photos, output=masks, **options):
            stack.close()
            options = {"device": "cpu", "background": False} | tiny | options
            return stack.enter_context(closing(Session(folder, output, **options)))

        yield start


@pytest.fixture
def session(start):
    add_classes(session := start())
    return session


@pytest.fixture
def serve():
    """Serves a session from a thread, and gives its app and its port."""
    with ExitStack() as stack:

        def serve(session):
            app, listener = server.create_app(session), stack.enter_context(server.listen(0))
            running = uvicorn.Server(server.configure(app))
            thread = threading.Thread(target=running.run, args=[[listener]])
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, running, "should_exit", True)
            return app, listener.getsockname()[1]

        yield serve
