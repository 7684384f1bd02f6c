"""GD and SGD, for any model, with the kernels for linear ones."""
