"""Rotation cells: a grid whose boxes each store the rotation from an input to its output."""
