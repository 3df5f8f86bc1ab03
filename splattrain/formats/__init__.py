"""Splat files, point clouds and `cameras.json`."""
