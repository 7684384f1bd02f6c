"""Questions that take more than one run, or more than a mean, to answer."""
