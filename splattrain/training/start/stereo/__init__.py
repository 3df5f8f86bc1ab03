"""Depth from pairs of neighbouring photos, for the first Gaussians."""
