"""Makes and undoes changes in a running PyTorch program, times its steps, and compares its results.

What to try is decided outside, in capturing/tuning. The changes themselves are in the files of their fixes, from which
they are copied here as `fixes.py`.
"""
