"""Tables of runs: the standard scenes, the protocol by which they are scored, and runs' records as rows."""
