"""The seams to the NVIDIA driver: NVML for cards and power, libcuda for running kernels."""
