"""Writing a splat for others to open: a file of any format, or a page that draws it."""
