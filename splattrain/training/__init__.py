"""The recipe and the loop, written once for every back end."""
