"""What the host does while the GPU works or waits."""
