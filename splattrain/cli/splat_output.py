"""Writing the output of `export` or `edit`, and saying what was written."""

from contextlib import closing
from dataclasses import replace

from splattrain.cli import console
from splattrain.export.hints import hints
from splattrain.export.write import warn_of_losses, write_output
from splattrain.storage.overwrite import OverwritePolicy
from splattrain.storage.privacy import describe_record
from splattrain.storage.save import SaveOptions
from splattrain.storage.splat_file import SplatFile
from splattrain.support.system import size_text

_SLOW_COUNT = 200_000  # Gaussians, from which writing shows its progress


def write_and_report(opened: SplatFile, policy: OverwritePolicy, options: SaveOptions) -> None:
    target = policy.output
    count = len(opened.splat.gaussians)
    with closing(console.Meter()) as meter:

        def show_progress(share: float) -> None:
            if count >= _SLOW_COUNT:
                meter.show(f"Writing {target.name}", int(100 * share), 100, "%")

        _, *records = write_output(opened, policy, replace(options, progress=show_progress))
    console.say(f"Wrote {target}: {count} gaussians, {size_text(target.stat().st_size)}")
    for record in records:
        console.say(f"Wrote {record}: {describe_record(opened)}")
    for hint in hints(opened.splat, target, options.encoding):
        console.say(hint)
    warn_of_losses(opened, target, options, console.warn)
