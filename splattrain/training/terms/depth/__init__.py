"""Bringing depth maps into the scene's units."""
