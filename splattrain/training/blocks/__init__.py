"""Training a scene in blocks: a coarse run of the whole, then an ordinary run for each cell, and their merging."""
