"""The exports of capture and photogrammetry apps. Each module reads one, and `registry` lists them."""
