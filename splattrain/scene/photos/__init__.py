"""Finding, decoding and keeping a scene's photos, with their masks and depth maps."""
