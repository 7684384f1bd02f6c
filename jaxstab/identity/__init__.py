"""The one rule that says whether two computations are the same. See `computation`."""
