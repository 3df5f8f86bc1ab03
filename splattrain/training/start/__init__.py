"""Everything before the first step: the memory plan, the photos and the first Gaussians."""
