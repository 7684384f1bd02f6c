"""The searches for the least stable pair of samples, and for the worst distribution."""
