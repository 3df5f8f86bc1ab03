"""From photos or a video to a COLMAP scene."""
