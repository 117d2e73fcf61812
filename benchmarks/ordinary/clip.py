"""Scores pairs of made-up images and captions with CLIP in fp32, as a filter of a dataset does."""

import time

import torch
from transformers import CLIPConfig, CLIPModel

model = CLIPModel(CLIPConfig()).cuda().eval()
images = torch.randint(256, (1024, 3, 224, 224), dtype=torch.uint8)
scores = []

began = time.perf_counter()
with torch.inference_mode():
    for step in range(3000):
        first = step % 8 * 128
        pixels = images[first : first + 128].cuda() / 127.5 - 1
        captions = torch.randint(49_000, (128, 77))
        captions[:, -1] = model.config.text_config.eos_token_id
        result = model(input_ids=captions.cuda(), pixel_values=pixels)
        scores += result.logits_per_image.diagonal().tolist()
        if step % 10 == 9:
            print(f"RESULT {1e3 * (time.perf_counter() - began) / 10:.2f} ms", flush=True)
            began = time.perf_counter()
