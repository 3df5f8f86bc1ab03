"""Saving a whole splat, and seeing what is in a folder."""

from splattrain.export.write import write_output
from splattrain.storage.overwrite import OverwritePolicy
from splattrain.storage.save import SaveOptions
from splattrain.storage.splat_file import SplatFile


def write_splat(splat, path, kind="edit", policy=None, **options):
    return write_output(SplatFile(splat), policy or OverwritePolicy(path, print), SaveOptions(kind=kind, **options))


def contents(folder):
    """The bytes of every file below the folder, hidden ones too, by their relative path."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def named_as_written(log):
    return {line.removeprefix("Wrote ").partition(": ")[0] for line in log.splitlines() if line.startswith("Wrote ")}
