"""What the viewer's server refuses. Every request goes to a server that the test has started."""

import http.client
import json
import os
import re
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from splattrain.storage.splat_file import SplatFile
from splattrain.viewer.photos import Photos
from splattrain.viewer.viewer import Viewer
from tests.support.house import house
from tests.support.storage import write_splat

JSON = {"Content-Type": "application/json"}


@pytest.fixture
def viewer(tmp_path):
    write_splat(house(), path := tmp_path / "run/a.ply")
    with closing(Viewer(path, Photos(pytest.fail), (0, 0, 0), None, ("127.0.0.1", 0))) as viewer:
        viewer.show_for_editing(SplatFile(house()))
        yield viewer


def ask(viewer, path, body=None, headers=JSON, secret=None):
    path = (urlsplit(viewer.url).path.rstrip("/") if secret is None else secret) + path
    with closing(http.client.HTTPConnection(urlsplit(viewer.url).netloc)) as connection:
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read().decode(errors="replace"), response.headers


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "name", ["a.ply", "../b.ply", "sub/b.ply", "sub\\b.ply", ".b.ply", "", "b\0.ply", "b.sh", "link.ply", "noted.ply"]
)
def test_it_writes_only_new_splats_beside_the_opened_one(viewer, tmp_path, name):
    os.symlink(tmp_path / "elsewhere.ply", tmp_path / "run/link.ply")
    (tmp_path / "run/noted.ply.json").write_text("mine")
    before = contents(tmp_path)
    assert ask(viewer, "/save", {"name": name})[0] == 409
    assert ask(viewer, "/save", {"name": str(tmp_path / "b.ply")})[0] == 409
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "headers",
    [
        {"Content-Type": "text/plain"},
        JSON | {"Origin": "http://other.example"},
        JSON | {"Origin": "null"},
        JSON | {"Sec-Fetch-Site": "cross-site"},
        JSON | {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_another_page_cannot_drive_it(viewer, tmp_path, headers):
    assert ask(viewer, "/save", {"name": "b.ply"}, headers)[0] == 403
    assert not (tmp_path / "run/b.ply").exists()
    assert ask(viewer, "/save", {"name": "b.ply"}, JSON | {"Origin": f"http://{urlsplit(viewer.url).netloc}"})[0] == 200


def test_another_page_cannot_frame_it_or_read_it(viewer):
    assert "frame-ancestors 'none'" in ask(viewer, "/")[2]["Content-Security-Policy"]
    assert ask(viewer, "/splat", headers={"Sec-Fetch-Site": "cross-site"})[0] == 403


def test_nothing_is_answered_without_the_secret(viewer, tmp_path):
    secret = urlsplit(viewer.url).path.rstrip("/")
    assert re.fullmatch("/[0-9a-f]{32}", secret)
    for wrong in ("", secret[:-1], f"{secret}0", "/%C3%A9"):
        for path, body in [("/", None), ("/state", None), ("/splat", None), ("/save", {"name": "b.ply"})]:
            status, text, headers = ask(viewer, path, body, secret=wrong)
            assert status == 403 and secret[1:] not in f"{text}{headers}"
    assert not (tmp_path / "run/b.ply").exists()
    assert ask(viewer, "/state", headers={"Host": "proxy.example"})[0] == 200
    assert ask(viewer, "")[2]["Location"] == f"{secret[1:]}/"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/edit", {"action": "paint"}),
        ("/picture", {"index": 99, "kind": "photo"}),
        ("/still", {"width": 10**9}),
        ("/up", {"direction": [0, 0, 0]}),
        ("/work", {"presentation": {"background": [2, 0, 0]}}),
    ],
)
def test_nonsense_gets_an_answer(viewer, path, body):
    assert ask(viewer, path, body)[0] == 400


def test_a_second_viewer_takes_another_port(viewer, tmp_path):
    address = ("127.0.0.1", urlsplit(viewer.url).port)
    with closing(Viewer(tmp_path / "b.ply", Photos(pytest.fail), (0, 0, 0), None, address)) as second:
        assert [json.loads(ask(each, "/state")[1])["name"] for each in (viewer, second)] == ["a.ply", "b.ply"]
        assert urlsplit(second.url).path != urlsplit(viewer.url).path
