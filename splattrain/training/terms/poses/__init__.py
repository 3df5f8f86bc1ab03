"""Refining the cameras' poses."""
