"""The search of `kpipe tune`, which drives the program from outside, and `kpipe run`."""
