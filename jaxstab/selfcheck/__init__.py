"""What `jaxstab check` runs: the package against theory and plain NumPy, on the device at hand."""
