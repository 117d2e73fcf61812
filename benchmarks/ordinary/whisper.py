"""Fine-tunes the smallest Whisper in fp32 on made-up spectrograms and transcripts."""

import time

import torch
from transformers import WhisperConfig, WhisperForConditionalGeneration

model = WhisperForConditionalGeneration(WhisperConfig(use_cache=False)).cuda()
optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5)
clips = torch.utils.data.TensorDataset(torch.randn(320, 80, 3000), torch.randint(50_000, (320, 96)))
loader = torch.utils.data.DataLoader(clips, batch_size=16, shuffle=True)

began = time.perf_counter()
for _ in range(150):
    for spectrograms, transcripts in loader:
        loss = model(input_features=spectrograms.cuda(), labels=transcripts.cuda()).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()
    loss.item()
    print(f"RESULT {1e3 * (time.perf_counter() - began) / len(loader):.2f} ms", flush=True)
    began = time.perf_counter()
