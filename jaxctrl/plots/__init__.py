"""Drawing, with Matplotlib."""
