"""What each edit costs a splat's held-out PSNR, and how large its page is.

    python scripts/benchmark_edit.py SPLAT.ply
    python scripts/benchmark_edit.py --cleaning SPLAT.ply...

Each splat must have been trained with --eval, and have its record beside it and its scene where that says.
`--cleaning` cleans each as it is, and again with floaters planted in it, and compares both with the trained splat.
"""

import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from benchmarking import SPLATTRAIN, new_parser, print_header, print_machine, print_row, run
from floaters import floaters

import splattrain
from splattrain.editing.edits import Editor
from splattrain.editing.evidence import training_photos
from splattrain.storage.open import open_splat, recorded_scene
from splattrain.support.threads import one_torch_thread

COLUMNS = ("Edit", "Gaussians", "Fitted PSNR", "Time")
CLEANING_COLUMNS = (
    "Splat",
    "Gaussians",
    "Removed",
    "PSNR change",
    "CPU time",
    "With planted floaters",
    "Seen ones removed",
    "Unseen ones removed",
)
MEGABYTE = 1e6


def raw_psnr(scene: splattrain.Scene, gaussians: splattrain.Gaussians) -> float:
    return statistics.fmean(score.psnr for score in splattrain.evaluate(scene, gaussians))


def fitted_psnr(scene: splattrain.Scene, gaussians: splattrain.Gaussians) -> str:
    return f"{statistics.fmean(score.fitted_psnr for score in splattrain.evaluate(scene, gaussians)):.2f} dB"


def measure_cleaning(path: Path) -> None:
    opened = open_splat(path, print)
    splat = opened.splat
    scene = recorded_scene(opened)
    photos = training_photos(opened, None)
    trained = raw_psnr(scene, splat.gaussians)
    editor = Editor(warn=print)
    planted = floaters(splat)
    tables = [splat.gaussians.table, planted["seen"].table, planted["unseen"].table]
    spoiled = replace(splat.gaussians, table=np.concatenate(tables))
    with one_torch_thread():
        is_removed_from_spoiled = editor.floaters(replace(splat, gaussians=spoiled), photos).is_floater
        started = time.process_time()
        is_removed = editor.floaters(splat, photos).is_floater
        seconds = time.process_time() - started
    _, of_seen, of_unseen = np.split(is_removed_from_spoiled, np.cumsum([len(table) for table in tables[:2]]))
    print_row(
        path.resolve().parent.name,
        f"{len(splat.gaussians):,}",
        f"{is_removed.sum():,}",
        f"{raw_psnr(scene, splat.gaussians.select(~is_removed)) - trained:+.3f} dB",
        f"{seconds:.0f} s",
        f"{raw_psnr(scene, spoiled.select(~is_removed_from_spoiled)) - trained:+.3f} dB",
        f"{of_seen.mean():.0%}",
        f"{of_unseen.mean():.0%}",
    )


def measure_edits(source: Path) -> None:
    opened = open_splat(source, print)
    scene = recorded_scene(opened)
    original = opened.splat.gaussians
    print_row("None", f"{len(original):,}", fitted_psnr(scene, original), "")
    with tempfile.TemporaryDirectory() as folder:
        for index, flags in enumerate(("--clean", f"--max-gaussians {len(original) // 2}", "--sh-degree 1")):
            path = Path(folder, f"{index}.ply")
            done = run(*SPLATTRAIN, "edit", source, path, *flags.split())
            edited = splattrain.load_splat(path)
            print_row(f"`{flags}`", f"{len(edited):,}", fitted_psnr(scene, edited), f"{done.seconds:.0f} s")
        for name in ("splat.spz", "splat.html"):
            run(*SPLATTRAIN, "export", source, Path(folder, name))
            print(f"{name}: {Path(folder, name).stat().st_size / MEGABYTE:.2f} MB")


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("splats", type=Path, nargs="+")
    parser.add_argument("--cleaning", action="store_true")
    arguments = parser.parse_args()
    columns, measure = (CLEANING_COLUMNS, measure_cleaning) if arguments.cleaning else (COLUMNS, measure_edits)
    print_machine()
    print_header(columns)
    for path in arguments.splats:
        measure(path)


if __name__ == "__main__":
    main()
