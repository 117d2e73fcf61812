"""A memory snapshot of PyTorch, as `torch.cuda.memory._dump_snapshot` writes it."""
