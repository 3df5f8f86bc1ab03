"""`splattrain doctor`."""

import typer

from splattrain.cli import console


def doctor() -> None:
    """Report devices and versions, and hold every back end to the float64 reference."""
    from splattrain.backends.diagnosis import diagnose

    faults = 0
    for finding in diagnose():
        console.say(f"{finding.level:<6}{finding.topic}: {finding.text}")
        if finding.remedy:
            console.say(f"      Remedy: {finding.remedy}")
        faults += finding.level == "FAULT"
    console.say(f"{faults} fault{'s' * (faults > 1)} found" if faults else "No faults found")
    raise typer.Exit(1 if faults else 0)
