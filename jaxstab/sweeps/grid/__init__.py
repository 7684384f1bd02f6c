"""The points of a sweep, and the cell at each."""
