"""The parts of a GPU back end that run on gsplat's kernels, and the library Adams that go with them."""
