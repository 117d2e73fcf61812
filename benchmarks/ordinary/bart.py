"""Fine-tunes a small BART in fp32 to summarise made-up articles."""

import time

import torch
from transformers import BartConfig, BartForConditionalGeneration

config = BartConfig(
    d_model=512,
    encoder_layers=4,
    decoder_layers=4,
    encoder_attention_heads=8,
    decoder_attention_heads=8,
    encoder_ffn_dim=2048,
    decoder_ffn_dim=2048,
    use_cache=False,
)
model = BartForConditionalGeneration(config).cuda()
optimiser = torch.optim.AdamW(model.parameters(), lr=3e-5)
schedule = torch.optim.lr_scheduler.LinearLR(optimiser, start_factor=0.1, total_iters=500)
pairs = torch.utils.data.TensorDataset(torch.randint(4, 50_000, (640, 512)), torch.randint(4, 50_000, (640, 128)))
loader = torch.utils.data.DataLoader(pairs, batch_size=32, shuffle=True)

began = time.perf_counter()
for _ in range(150):
    for articles, summaries in loader:
        loss = model(input_ids=articles.cuda(), labels=summaries.cuda()).loss
        loss.backward()
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    loss.item()
    print(f"RESULT {1e3 * (time.perf_counter() - began) / len(loader):.2f} ms", flush=True)
    began = time.perf_counter()
