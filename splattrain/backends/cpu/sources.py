"""A digest of the source files that a module's code depends on."""

import ast
import hashlib
from collections.abc import Iterator
from functools import cache
from importlib import resources
from importlib.util import resolve_name
from typing import NamedTuple

_DIGEST_LENGTH = 16  # hexadecimal digits


class _Source(NamedTuple):
    text: bytes
    imports: list[str]  # dotted names, of modules or of things in them


def _imported_names(text: bytes, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)


@cache
def _read_source(module: str) -> _Source | None:
    """None if the name is not that of a module with a source file."""
    top_package, *inner = module.split(".")
    root = resources.files(top_package)
    plain_file = root / ("/".join(inner) + ".py")
    package_file = root / "/".join([*inner, "__init__.py"])
    for file, package in ((plain_file, module.rpartition(".")[0]), (package_file, module)):
        if file.is_file():
            text = file.read_bytes()
            return _Source(text, list(_imported_names(text, package)))
    return None


@cache
def source_digest(module: str) -> str:
    """Covers the module and all that it imports from its own top-level package, directly or not."""
    top_package = module.partition(".")[0]
    texts: dict[str, bytes] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        if name in texts or name.partition(".")[0] != top_package:
            continue
        source = _read_source(name)
        if source is not None:
            texts[name] = source.text
            pending.extend(source.imports)
    digest = hashlib.sha256()
    for name in sorted(texts):
        digest.update(hashlib.sha256(texts[name]).digest())
    return digest.hexdigest()[:_DIGEST_LENGTH]
