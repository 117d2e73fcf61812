"""In-process helpers for the code under test."""
