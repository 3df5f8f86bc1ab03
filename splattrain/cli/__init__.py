"""The command line. Its modules import torch, Numba and the extras only inside a command."""
