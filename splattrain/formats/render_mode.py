"""How each format records that a splat is antialiased. These are the marks that PlayCanvas's engine looks for."""

import gzip
import json
import zipfile
from collections.abc import Iterable
from pathlib import Path

ANTIALIASED_LINE = "comment SplatRenderMode: mip"  # of a PLY header
SPZ_FLAGS_AT = 14  # the byte of the header
SPZ_ANTIALIASED = 0x1
SOG_ANTIALIASED = "antialiased"  # the "model" of meta.json

_COMMENTS = {  # in lower case and without spaces: Brush's, and Postshot's in two spellings
    "splatrendermode:mip": True,
    "splatrendermode:default": False,
    "postshot.anti_aliasing=1": True,
    "postshot.anti_aliasing=0": False,
    "antialiased1": True,
    "antialiased0": False,
}
_PLY_HEADER_BYTES = 2**20


def comments_say_antialiased(comments: Iterable[str]) -> bool:
    """The last comment on the matter decides."""
    antialiased = False
    for comment in comments:
        antialiased = _COMMENTS.get("".join(comment.lower().split()), antialiased)
    return antialiased


def with_antialiased_line(ply: bytes) -> bytes:
    return ply.replace(b"element ", f"{ANTIALIASED_LINE}\nelement ".encode(), 1)


def file_says_antialiased(path: Path, kind: str) -> bool:
    """For a compressed file that is known to be whole."""
    if kind == "sog":
        with zipfile.ZipFile(path) as archive:
            return bool(json.loads(archive.read("meta.json")).get("model") == SOG_ANTIALIASED)
    with path.open("rb") as file:
        if kind == "spz":
            is_plain = file.peek().startswith(b"NGSP")  # from version 4
            header = (file if is_plain else gzip.GzipFile(fileobj=file)).read(SPZ_FLAGS_AT + 1)
            return bool(header[SPZ_FLAGS_AT] & SPZ_ANTIALIASED)
        if kind == "compressed.ply":
            lines = file.read(_PLY_HEADER_BYTES).partition(b"end_header")[0].decode("latin-1").splitlines()
            return comments_say_antialiased(line.removeprefix("comment") for line in lines)
    return False
