"""A user's own rows as a distribution."""
