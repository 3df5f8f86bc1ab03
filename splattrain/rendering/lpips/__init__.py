"""LPIPS (Zhang et al., 2018), as the 3DGS paper computes it: `metric.py` has the sum, and `weights.py` its network."""
