"""Opening and saving a splat with its record, and the rule for files that are in the way."""
