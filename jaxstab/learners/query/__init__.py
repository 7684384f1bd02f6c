"""The Query learner, and the compact samples of bits that make it quick."""
