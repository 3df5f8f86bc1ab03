"""The reading of splattrain's own JSON documents, each of which states its version."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from splattrain.support import limits
from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.text import excerpt, open_text

T = TypeVar("T")

_READ_ERRORS = (OSError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError)


@dataclass(frozen=True, kw_only=True)
class DocumentFormat(Generic[T]):
    """One kind of document. Checks beyond the types go in the struct's `__post_init__`, which raises ValueError."""

    name: str  # such as "splattrain record": the value of its `format` key, and what messages call it
    version: int  # the one that is written. Every version from 1 to this is read
    struct: type[T]  # a union with a list also admits a bare list, which states no format or version
    remedy: str  # for a damaged file, as a sentence
    size_limit: int = limits.JSON_BYTES
    has_format_key: bool = True

    def read(self, path: Path) -> T:
        limits.checked_size(path, self.size_limit, self.remedy)
        try:
            with open_text(path) as file:
                text = file.read()
        except _READ_ERRORS as error:
            raise self.damaged(path, error) from error
        return self.decode(text, path)

    def decode(self, text: str | bytes, path: Path) -> T:
        """For a document inside another file, which `path` names."""
        try:
            document = json.loads(text)  # unlike msgspec, this takes NaN and file names that are not UTF-8
            if isinstance(document, dict):
                self._check_version(document, path)
            return msgspec.convert(document, self.struct)
        except _READ_ERRORS as error:
            raise self.damaged(path, error) from error

    def damaged(self, path: Path, cause: BaseException) -> SplatTrainError:
        return SplatTrainError(f"{path} is damaged, or is not a {self.name} file: {reason(cause)}. {self.remedy}")

    def _check_version(self, document: dict[str, Any], path: Path) -> None:
        if self.has_format_key and document.get("format") != self.name:
            raise ValueError(f"its format is {excerpt(document.get('format'))}")
        version = document.get("version")
        if type(version) is not int or version < 1:
            raise ValueError(f"its version is {excerpt(version)}")
        if version > self.version:
            raise SplatTrainError(
                f"{path} has version {excerpt(version)}, and this splattrain reads up to version {self.version}. "
                "Upgrade splattrain."
            )
