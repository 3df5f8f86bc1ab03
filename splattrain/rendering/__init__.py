"""Drawing a finished splat: pictures, scores, camera paths and maps."""
