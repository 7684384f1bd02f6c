"""A stored sweep as curves, figures and a page."""
