"""Saved work, the stores of sweeps, and logs."""
