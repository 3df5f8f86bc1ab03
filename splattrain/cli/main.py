"""The `splattrain` program's entry point. It imports little, so that it handles Ctrl-C from its first moment."""

from splattrain.cli.signals import exit_on_signals


def main() -> None:
    exit_on_signals()
    from splattrain.support.system import limit_library_threads

    limit_library_threads()
    from splattrain.cli.program import run_program

    run_program()
