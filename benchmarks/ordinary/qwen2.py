"""Trains a Qwen2 of 12 layers in fp32, in a plain loop."""

import time

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

config = Qwen2Config(
    vocab_size=32000,
    hidden_size=1024,
    intermediate_size=4096,
    num_hidden_layers=12,
    num_attention_heads=16,
    num_key_value_heads=4,
    use_cache=False,
)
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config)
optimiser = torch.optim.AdamW(model.parameters(), lr=1e-4)

began = time.perf_counter()
for step in range(2000):
    tokens = torch.randint(config.vocab_size, (8, 512), device="cuda")
    loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
    if step % 10 == 9:
        loss.item()
        print(f"RESULT {1e3 * (time.perf_counter() - began) / 10:.2f} ms", flush=True)
        began = time.perf_counter()
