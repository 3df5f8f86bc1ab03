"""Additions to the plain training step, one in each file. `registry.py` lists them."""
