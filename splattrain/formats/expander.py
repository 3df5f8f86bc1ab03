"""A program that writes a compressed splat to standard output as a plain PLY: `expander.py FILE FORMAT`.

It runs apart from splattrain, where a damaged file cannot crash the caller, and imports nothing of it.
"""

import os
import sys
from pathlib import Path

CANNOT_WRITE = 74  # the exit status when the fault lies with the output, not with the splat


def main(source: Path, kind: str) -> None:
    import gaussforge

    output_descriptor = os.dup(sys.stdout.fileno())
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # the SPZ library logs to standard output
    result = gaussforge.GaussForge().convert(source.read_bytes(), kind, "ply")
    if "error" in result:
        sys.exit(result["error"])
    try:
        with open(output_descriptor, "wb") as output:
            output.write(result["data"])
    except OSError as error:
        print(error.strerror, file=sys.stderr)
        sys.exit(CANNOT_WRITE)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
