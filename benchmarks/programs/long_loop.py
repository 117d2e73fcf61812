"""Trains a small, launch-bound model for so many seconds, and prints its step time every two: long_loop.py SECONDS."""

import sys
import time

import torch

layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 6).cuda()
optimiser = torch.optim.AdamW(model.parameters())
batch = torch.randn(8, 128, 256, device="cuda")
began = time.monotonic()
print("first step", flush=True)
while time.monotonic() < began + float(sys.argv[1]):
    since, steps = time.monotonic(), 0
    while time.monotonic() < since + 2:
        loss = model(batch).square().mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        loss.item()
        steps += 1
    print(f"{1e3 * (time.monotonic() - since) / steps:.2f} ms a step", flush=True)
