"""Trains a click predictor of embeddings and dense layers on made-up rows, as a notebook's first draft does."""

import time

import torch
from torch import nn


class Clicks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(50_000, 32) for _ in range(12))
        self.bottom = nn.Sequential(nn.Linear(13, 256), nn.ReLU(), nn.Linear(256, 32), nn.ReLU())
        self.top = nn.Sequential(nn.Linear(32 + 13 * 13, 1024), nn.ReLU(), nn.Linear(1024, 512), nn.ReLU())
        self.score = nn.Linear(512, 1)

    def forward(self, numbers: torch.Tensor, categories: torch.Tensor) -> torch.Tensor:
        dense = self.bottom(numbers)
        features = torch.stack([dense, *(table(categories[:, n]) for n, table in enumerate(self.tables))], dim=1)
        pairs = (features @ features.transpose(1, 2)).flatten(1)
        return self.score(self.top(torch.cat([dense, pairs], dim=1))).squeeze(1)


ROWS, BATCH = 2**21, 2**15
numbers, categories = torch.randn(ROWS, 13).cuda(), torch.randint(50_000, (ROWS, 12)).cuda()
clicked = (numbers[:, 0] + torch.randn(ROWS).cuda() > 1).float()
model = Clicks().cuda()
optimiser = torch.optim.Adam(model.parameters(), lr=1e-3)

began = time.perf_counter()
for epoch in range(300):
    total = 0.0
    for rows in torch.randperm(ROWS).cuda().split(BATCH):
        loss = nn.functional.binary_cross_entropy_with_logits(model(numbers[rows], categories[rows]), clicked[rows])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        total += loss.item()
    print(f"RESULT {1e3 * (time.perf_counter() - began) * BATCH / ROWS:.3f} ms, epoch {epoch}: {total:.1f}", flush=True)
    began = time.perf_counter()
