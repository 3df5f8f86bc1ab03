"""Finding the sky in the photos, and a dome of far Gaussians to stand for it."""
