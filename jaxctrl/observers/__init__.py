"""Observers: estimates of what is not measured."""
