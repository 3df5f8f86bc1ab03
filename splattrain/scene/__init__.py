"""Finding and reading scenes, and keeping their photos ready for training."""
