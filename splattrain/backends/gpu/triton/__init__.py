"""The GPU step in Triton: a projector whose backward pass includes Adam, our own blend, the loss and exposure.

The kernels use block operations only, so they suit any number of lanes. They pass vectors as three numbers, because
Triton 3.2 cannot pass a tuple to a function. docs/backward-pass.md derives the gradients.
"""
