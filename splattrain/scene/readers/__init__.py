"""Readers of camera poses and points: COLMAP, `transforms.json` and the exports of other apps."""
