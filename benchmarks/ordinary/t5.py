"""Trains a T5 under autocast on made-up sentences of mixed lengths, with two micro-batches to a step."""

import random
import time

import torch
from transformers import T5Config, T5ForConditionalGeneration, get_linear_schedule_with_warmup

model = T5ForConditionalGeneration(T5Config(decoder_start_token_id=0, use_cache=False)).cuda()
optimiser = torch.optim.AdamW(model.parameters(), lr=3e-4)
schedule = get_linear_schedule_with_warmup(optimiser, 100, 3000)
lengths = random.Random(0)


def sentences(longest: int, padding: int) -> torch.Tensor:
    rows = [torch.randint(2, 32_000, (lengths.randint(8, longest),)) for _ in range(32)]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=padding).cuda()


began = time.perf_counter()
for step in range(3000):
    for _ in range(2):
        source, target = sentences(512, 0), sentences(128, -100)
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(input_ids=source, attention_mask=source != 0, labels=target).loss / 2
        loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimiser.step()
    schedule.step()
    optimiser.zero_grad()
    if step % 10 == 9:
        loss.item()
        print(f"RESULT {1e3 * (time.perf_counter() - began) / 10:.2f} ms", flush=True)
        began = time.perf_counter()
