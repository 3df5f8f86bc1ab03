"""`table.md` and `table.csv`, which hold all the scored runs in their folder."""

from collections.abc import Callable
from pathlib import Path

from splattrain.experiments.rows import read_rows
from splattrain.experiments.table import as_csv, as_markdown
from splattrain.storage.overwrite import OverwritePolicy


class TableFiles:
    def __init__(self, folder: Path, say: Callable[[str], None]) -> None:
        """Make this before the runs in the folder change."""
        self.markdown = folder / "table.md"
        self._csv = folder / "table.csv"
        self._folder = folder
        self._policy = OverwritePolicy(self.markdown, say)
        self._policy.check(self.markdown)
        self._as_found = self._texts()

    def _texts(self) -> dict[Path, str]:
        rows = read_rows([self._folder], lambda _text: None) if self._folder.is_dir() else []
        return {self.markdown: as_markdown(rows), self._csv: as_csv(rows)} if rows else {}

    def _is_unedited(self, path: Path) -> bool:
        return path in self._as_found and path.read_bytes() == self._as_found[path].encode()

    def write(self) -> dict[Path, str]:
        """Gives what it wrote, which is nothing until a run has been scored."""
        texts = self._texts()
        if texts:
            with self._policy.writing() as files:
                for path, text in texts.items():
                    with files.create(path, self._is_unedited) as file:
                        file.write(text.encode())
        return texts
