"""Runs as people and other programs see them: terminal, page and exports."""
