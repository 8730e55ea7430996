"""The guards, tried on a server of the test's own."""

import http.client
import json
import socket
from contextlib import closing

import pytest

from pyscene.cli import main
from tests.annotate.painting import SKY, contents

STROKE = {"index": 0, "revision": "0-", "label": 0, "points": SKY, "radius": 2}


class Client:
    def __init__(self, app, port):
        self.app, self.port = app, port

    def ask(self, path, body=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read(), response.headers

    def call(self, name, values, **headers):
        body = values if isinstance(values, str) else json.dumps(values)
        return self.ask(f"/{self.app.token}/api/{name}", body, **headers)


@pytest.fixture
def client(session, serve):
    return Client(*serve(session))


def test_nothing_is_served_or_changed_without_the_token(client, masks):
    before, token = contents(masks), client.app.token
    for prefix in ("", "/" + token[:-1], f"/{token}x", "/%C3%A9", f"/x/{token}"):
        assert client.ask(f"{prefix}/")[0] == client.ask(f"{prefix}/main.js")[0] == 403
        assert client.ask(f"{prefix}/api/brush", json.dumps(STROKE))[0] == 403
    assert contents(masks) == before
    status, _, headers = client.ask(f"/{token}/")
    assert (status, "default-src 'self'" in headers["content-security-policy"]) == (200, True)


def test_only_the_page_itself_is_answered_even_through_a_tunnel(client):
    for headers in (
        {"Host": "example.invalid"},
        {"Host": "localhost.example.invalid"},
        {"Origin": "http://example.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert client.call("brush", STROKE, **headers)[0] == 403
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert client.call("brush", STROKE, **tunnel)[0] == 200
    assert client.call("brush", STROKE, **tunnel)[0] == 409


def test_no_path_leads_to_another_file(client):
    for path in ("../server.py", "%2e%2e/server.py", "..%2fserver.py", f"/{__file__}"):
        assert client.ask(f"/{client.app.token}/{path}")[0] == 404


def test_the_address_for_the_browser_works_once(client):
    ticket = client.app.ticket
    assert client.ask(f"/{ticket}")[2]["location"] == f"/{client.app.token}/"
    assert client.ask(f"/{ticket}")[0] == 403


def test_bad_arguments_get_a_message(client):
    for name, values in [
        ("brush", "{"),
        ("brush", "[1]"),
        ("brush", STROKE | {"index": "../a"}),
        ("brush", STROKE | {"more": 1}),
        ("picture", {"index": 0, "crop": [0, 0, 999, 9]}),
        ("picture", {"index": 0, "bands": [3]}),
        ("picture", {"index": 0, "contrast": 1e9}),
        ("set_class", {"index": 0, "revision": 3, "name": "sky", "color": "red; x"}),
        ("start", {"task": "fit"}),
    ]:
        status, body, _ = client.call(name, values)
        assert (status, list(json.loads(body))) == (400, ["error"])
    assert client.call("brush", " " * (2**20 + 1))[0] == 413


def test_the_command_names_a_port_that_is_taken(photos, masks, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit, match="1"):
        main(["annotate", str(photos), "-o", str(masks), "--port", str(taken.getsockname()[1])])
    assert "cannot be used" in capsys.readouterr().err
    assert not masks.exists()
