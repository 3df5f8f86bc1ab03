"""From a splat to a mesh: its depth is drawn from many views and fused, and that surface is simplified and coloured."""
