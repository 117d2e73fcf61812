"""Simulates a few steady steps as a graph of dependencies, to find what they would take under other conditions."""
