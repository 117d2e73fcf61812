"""Predicts what a steady step would take after a change, by simulating it."""
