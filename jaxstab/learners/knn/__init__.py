"""k nearest neighbours, and its kernels."""
