"""How several processes share one run."""
