"""The one reader of splattrain's versioned JSON documents."""

import json

import msgspec
import pytest

from splattrain import SplatTrainError
from splattrain.support.documents import DocumentFormat


class Note(msgspec.Struct):
    text: str

    def __post_init__(self):
        if not self.text:
            raise ValueError("it says nothing")


NOTE = DocumentFormat(name="splattrain note", version=2, struct=Note, remedy="Write another.", size_limit=10_000)
HEAD = {"format": "splattrain note", "version": 2}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_it_reads_a_file_as_any_editor_saves_it(tmp_path, encoding):
    text = json.dumps(HEAD | {"text": "Zürich"}, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    (tmp_path / "a.json").write_bytes(text.encode(encoding))
    assert NOTE.read(tmp_path / "a.json") == Note("Zürich")


def test_an_earlier_version_is_read(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(HEAD | {"version": 1, "text": "old"}))
    assert NOTE.read(tmp_path / "a.json") == Note("old")


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("", "is damaged.*Write another"),
        ('{"format": "splattrain note", "ver', "is damaged"),
        ("[" * 9000, "is damaged"),
        ("[]", "is not a splattrain note file"),
        (" " * 10_001, "over the limit.*Write another"),
        (json.dumps(HEAD | {"format": "other", "text": "a"}), "its format is 'other'"),
        (json.dumps(HEAD | {"version": "2", "text": "a"}), "its version is '2'"),
        (json.dumps(HEAD | {"version": 0, "text": "a"}), "its version is 0"),
        (json.dumps(HEAD | {"version": 3}), "has version 3.*Upgrade splattrain"),
        (json.dumps(HEAD), "is damaged.*text"),
        (json.dumps(HEAD | {"text": ""}), "it says nothing"),
    ],
    ids=range(11),
)
def test_a_bad_file_gets_one_error_that_names_it(tmp_path, content, says):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(SplatTrainError, match=f"a.json.*{says}"):
        NOTE.read(tmp_path / "a.json")
