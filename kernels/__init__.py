"""GPU workloads. Start one with `python -m kpipe.kernels.NAME`."""
