"""Cameras, Gaussians and their frames, and the geometry that is worked out from them alone."""
