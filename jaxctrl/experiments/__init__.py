"""Studies of a loop: sweeps and tuning."""
