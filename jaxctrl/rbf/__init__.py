"""Direct adaptive control with networks of radial basis functions."""
