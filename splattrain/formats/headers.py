"""Checks what an SPZ or SOG file announces. gaussforge allocates for any count, and reads any later SOG as 2."""

import gzip
import json
import struct
import zipfile
import zlib
from pathlib import Path
from typing import IO

from PIL.WebPImagePlugin import WebPImageFile

from splattrain import limits
from splattrain.errors import SplatTrainError, reason
from splattrain.text import excerpt

REMEDY = "Export the file again, or use the .ply that it came from."

_SPARE_BYTES = 2**24  # what a file may hold besides its Gaussians: extensions, a palette
_READ_BYTES = 2**20

_SPZ_MAGIC = b"NGSP"
_SPZ_HEADER = struct.Struct("<4sIIB2xB")  # magic, version, count, SH degree, and from version 4 the number of streams
_SPZ_TABLE_OFFSET = struct.Struct("<I")  # follows the header from version 4
_SPZ_STREAM = struct.Struct("<QQ")  # an entry of that table: compressed bytes, expanded bytes
_ZSTD_BEST_RATIO = 2**15  # a block of 128 KiB takes at least 4 bytes

_SOG_VERSION = 2
_SOG_MOST_BYTES_EACH = 64  # a Gaussian has six RGBA pixels, which leaves room for padding


def _check_count(path: Path, count: int) -> None:
    if count > limits.GAUSSIANS:
        raise SplatTrainError(
            f"{path} announces {count} Gaussians, over the limit of {limits.GAUSSIANS}. Split the scene."
        )


def _holds_too_little(path: Path, count: int) -> SplatTrainError:
    return SplatTrainError(f"{path} announces {count} Gaussians, more than it holds. {REMEDY}")


def _holds_too_much(path: Path, count: int) -> SplatTrainError:
    return SplatTrainError(f"{path} expands far past the {count} Gaussians that it announces. {REMEDY}")


def _spz_bytes_each(version: int, sh_degree: int) -> int:
    position = 6 if version == 1 else 9
    rotation = 3 if version <= 2 else 4
    scale = 3
    colour = 3
    opacity = 1
    sh_rest = 3 * ((sh_degree + 1) ** 2 - 1)
    return position + rotation + scale + colour + opacity + sh_rest


def _bytes_left(file: gzip.GzipFile, most: int) -> int:
    """Counts without keeping them, and stops once past `most`."""
    total = 0
    while total <= most and (block := file.read(_READ_BYTES)):
        total += len(block)
    return total


def _bytes_in_streams(file: IO[bytes], stream_count: int, file_size: int) -> int:
    """What the Zstandard streams expand to by their table, or zero if the file is too small for that."""
    (table_offset,) = _SPZ_TABLE_OFFSET.unpack(file.read(_SPZ_TABLE_OFFSET.size))
    file.seek(table_offset)
    streams = _SPZ_STREAM.iter_unpack(file.read(stream_count * _SPZ_STREAM.size))
    total = sum(expanded for _, expanded in streams)
    return total if total <= _ZSTD_BEST_RATIO * file_size else 0


def check_spz(path: Path) -> None:
    """Up to version 3 the whole file is gzip. From version 4 a plain header comes before Zstandard streams."""
    try:
        with path.open("rb") as file, gzip.GzipFile(fileobj=file) as unzipped:
            is_gzip = not file.peek().startswith(_SPZ_MAGIC)
            header = (unzipped if is_gzip else file).read(_SPZ_HEADER.size)
            magic, version, count, sh_degree, stream_count = _SPZ_HEADER.unpack(header)
            if magic != _SPZ_MAGIC:
                raise SplatTrainError(f"{path} is not an SPZ file: it has no SPZ header. {REMEDY}")
            _check_count(path, count)
            needed = count * _spz_bytes_each(version, sh_degree)
            if is_gzip:
                held = _bytes_left(unzipped, needed + _SPARE_BYTES)
            else:
                held = _bytes_in_streams(file, stream_count, path.stat().st_size)
    except (gzip.BadGzipFile, EOFError, zlib.error, struct.error) as error:
        raise SplatTrainError(f"{path} is a damaged SPZ file: {reason(error)}. {REMEDY}") from error
    except OSError as error:
        raise SplatTrainError(f"Cannot read {path}: {reason(error)}. Check its permissions.") from error
    if held < needed:
        raise _holds_too_little(path, count)
    if held > needed + _SPARE_BYTES:
        raise _holds_too_much(path, count)


def _check_sog_archive(path: Path, archive: zipfile.ZipFile) -> None:
    with archive.open("meta.json") as file:
        meta = json.loads(file.read(limits.JSON_BYTES))
    version = meta.get("version", 1)
    if version != _SOG_VERSION:
        raise SplatTrainError(
            f"{path} is SOG version {excerpt(version)}, and only version {_SOG_VERSION} can be read. "
            f"Convert it to .ply with PlayCanvas's splat-transform, or export it with --sog-version {_SOG_VERSION}."
        )
    count = int(meta["count"])
    if count < 0:
        raise ValueError("its count is negative")
    _check_count(path, count)
    if sum(entry.file_size for entry in archive.infolist()) > count * _SOG_MOST_BYTES_EACH + _SPARE_BYTES:
        raise _holds_too_much(path, count)
    pictures = [name for part in ("means", "quats", "scales", "sh0") for name in meta[part]["files"]]
    if "shN" in meta:
        pictures += meta["shN"]["files"][1:]  # the labels; the first picture is the palette
    for name in pictures:
        with archive.open(name) as file, WebPImageFile(file) as picture:
            if picture.width * picture.height < count:
                raise _holds_too_little(path, count)


def check_sog(path: Path) -> None:
    """The version must be 2, and the pictures must have a pixel for each Gaussian."""
    try:
        with zipfile.ZipFile(path) as archive:
            _check_sog_archive(path, archive)
    except (SplatTrainError, MemoryError):
        raise
    except PermissionError as error:
        raise SplatTrainError(f"Cannot read {path}: {reason(error)}. Check its permissions.") from error
    except Exception as error:  # zipfile, Pillow and JSON of the wrong shape raise all kinds
        raise SplatTrainError(f"{path} is a damaged SOG file: {reason(error)}. {REMEDY}") from error
