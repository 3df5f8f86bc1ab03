"""Looking at splats: camera paths, and the browser viewer."""
