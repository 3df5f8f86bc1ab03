"""Writing the output of `export` or `edit`, and saying what was written."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from splattrain.cli import console
from splattrain.export.hints import hints
from splattrain.export.site.page import PAGE
from splattrain.export.write import warn_of_losses, write_output
from splattrain.formats.splat import is_site
from splattrain.storage.overwrite import OverwritePolicy
from splattrain.storage.privacy import describe_record
from splattrain.storage.record import record_path
from splattrain.storage.save import SaveOptions
from splattrain.storage.splat_file import SplatFile
from splattrain.support.shell import command_line
from splattrain.support.system import size_text
from splattrain.support.text import counted

_SLOW_COUNT = 200_000  # Gaussians, from which writing shows its progress


def _report_site(index: Path, count: int, written: list[Path]) -> None:
    chunks = counted(len({path.parent for path in written} - {index.parent}), "chunk")
    size = size_text(sum(path.stat().st_size for path in written))
    console.say(f"Wrote {index} and {chunks} beside it: {count} gaussians and their levels of detail, {size}")
    serving = command_line("python", "-m", "http.server", "--bind", "127.0.0.1", "-d", index.parent)
    console.say(f"Wrote {index.with_name(PAGE)}: its page, which needs a web server. To try it: {serving}")


def write_and_report(opened: SplatFile, policy: OverwritePolicy, options: SaveOptions) -> None:
    target = policy.output
    count = len(opened.splat.gaussians)
    with closing(console.Meter()) as meter:

        def show_progress(share: float) -> None:
            if count >= _SLOW_COUNT:
                meter.show(f"Writing {target.name}", int(100 * share), 100, "%")

        written = write_output(opened, policy, replace(options, progress=show_progress))
    if is_site(target):
        _report_site(target, count, written)
    else:
        console.say(f"Wrote {target}: {count} gaussians, {size_text(target.stat().st_size)}")
    if (record := record_path(target)) in written:
        console.say(f"Wrote {record}: {describe_record(opened)}")
    for hint in hints(opened.splat, target, options.encoding):
        console.say(hint)
    warn_of_losses(opened, target, options, console.warn)
