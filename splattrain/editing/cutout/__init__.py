"""Cutting out the object that the photos are of. `cut.py` has the steps, and docs/architecture.md the reasons.

All of it works in the *stage's* coordinates, which `stage.py` defines: z is up, the origin is where the cameras' axes
meet, and the unit is half the side of a photo there. So the lengths in these files suit an object of any size.
"""
