"""The chunks of a streamed SOG among a command's output files.

A chunk's folder has a digest of its files in its name. So a browser's cache never mixes two exports, the index's
fingerprint stands for the whole splat, and splattrain knows its own chunks as long as nothing has changed them.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from splattrain.formats.read_sog import files_in
from splattrain.formats.sog import META
from splattrain.formats.splat import blaming
from splattrain.formats.streamed_sog import chunk_folders
from splattrain.storage.overwrite import OutputFiles
from splattrain.support.errors import SplatTrainError

_DIGITS = 10


def _digest(contents: Mapping[str, bytes]) -> str:
    return hashlib.sha256(b"".join(contents[name] for name in sorted(contents))).hexdigest()[:_DIGITS]


def _is_unchanged(folder: Path) -> bool:
    try:
        return folder.name.endswith(f"-{_digest({path.name: path.read_bytes() for path in files_in(folder)})}")
    except OSError:
        return False


def save_chunk(files: OutputFiles, index: Path, stem: str, contents: Mapping[str, bytes]) -> str:
    """Gives its name for the index."""
    folder = index.with_name(f"{stem}-{_digest(contents)}")
    files.add_part_folder(folder)
    for name, content in contents.items():
        with files.create(folder / name, lambda _present: False) as file:
            file.write(content)
    return f"{folder.name}/{META}"


def make_room_for_site(files: OutputFiles, index: Path, page: Path) -> None:
    """The chunks and the page that are there now follow their index: they are replaced or set aside with it."""
    try:
        with blaming(index):
            folders = chunk_folders(index)
    except SplatTrainError:
        return
    is_replaced = files.will_replace(index)
    if not is_replaced:
        files.set_aside(page)
    for folder in folders:
        files.add_part_folder(folder)
        if is_replaced and _is_unchanged(folder):
            files.remove(*files_in(folder))
        else:
            files.set_aside(*files_in(folder))
