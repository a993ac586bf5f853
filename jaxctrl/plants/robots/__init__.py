"""Robots from their descriptions: the file, the tree of bodies, and the algorithms on it."""
