"""Trains an LSTM language model on a made-up text, and carries its state from each batch to the next."""

import time

import torch
from torch import nn

WORDS, WIDTH, LENGTH, BATCH, STEPS = 30_000, 1024, 70, 128, 30
State = tuple[torch.Tensor, ...]


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.dropout = nn.Dropout(0.3)
        self.lstm = nn.LSTM(WIDTH, WIDTH, num_layers=2)
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, words: torch.Tensor, state: State | None) -> tuple[torch.Tensor, State]:
        hidden, after = self.lstm(self.dropout(self.embedding(words)), state)
        return self.head(self.dropout(hidden)), after


text = torch.randint(WORDS, (STEPS * LENGTH + 1, BATCH)).cuda()
model = LanguageModel().cuda()
optimiser = torch.optim.Adam(model.parameters(), lr=1e-3)

began = time.perf_counter()
for epoch in range(200):
    state, total = None, 0.0
    for start in range(0, STEPS * LENGTH, LENGTH):
        logits, state = model(text[start : start + LENGTH], state)
        state = tuple(part.detach() for part in state)
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), text[start + 1 : start + LENGTH + 1].flatten())
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimiser.step()
        total += loss.item()
    print(f"RESULT {1e3 * (time.perf_counter() - began) / STEPS:.2f} ms, epoch {epoch}: {total:.1f}", flush=True)
    began = time.perf_counter()
