"""The abstractions, the closed loop and its simulation. It knows no particular part."""
