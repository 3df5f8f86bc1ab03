"""Plumbing that knows nothing of splats: errors, limits, files, text, threads and the machine."""
