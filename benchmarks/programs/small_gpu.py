"""Trains a model as if its GPU had 7 GB: `small_gpu.py MODEL TIMES_ITS_BATCH`.

With no factor, it measures the true figures.
"""

import gc
import json
import sys
from functools import partial

import timm
import torch
import transformers
from torch.utils.checkpoint import checkpoint

LIMIT_BYTES, WORDS = 7e9, 16384
DECODER = {"hidden_size": 768, "intermediate_size": 2048, "num_hidden_layers": 8, "num_attention_heads": 12}
# Each has the batch at which it is captured, the class of its blocks, whether it runs under autocast, and its settings.
MODELS: dict[str, tuple[int, str, bool, dict[str, int] | None]] = {
    "resnet50": (16, "Bottleneck", False, None),
    "vit_small_patch16_224": (32, "Block", True, None),
    "gpt2": (4, "GPT2Block", True, {"n_layer": 6}),
    "bert": (4, "BertLayer", False, {"num_hidden_layers": 6}),
    "convnext_tiny": (16, "ConvNeXtBlock", True, None),
    "swin_tiny_patch4_window7_224": (12, "SwinTransformerBlock", False, None),
    "gpt_neox": (4, "GPTNeoXLayer", False, DECODER),
    "gemma": (4, "GemmaDecoderLayer", True, DECODER | {"num_key_value_heads": 4, "head_dim": 64}),
}


def train(name: str, batch: int, checkpointed: bool = False, steps: int = 3) -> int:
    """Return the peak of some steps."""
    _, block, is_mixed, settings = MODELS[name]
    with torch.device("cuda"):
        if settings is None:
            model = timm.create_model(name)
        else:
            config = transformers.AutoConfig.for_model(name, vocab_size=WORDS, use_cache=False, **settings)
            kind = transformers.AutoModelForMaskedLM if name == "bert" else transformers.AutoModelForCausalLM
            model = kind.from_config(config)
    for module in model.modules():
        if checkpointed and type(module).__name__ == block:
            module.forward = partial(checkpoint, module.forward, use_reentrant=False)
    optimiser = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        with torch.autocast("cuda", torch.bfloat16, enabled=is_mixed):
            if settings is None:
                images, labels = (
                    torch.randn(batch, 3, 224, 224, device="cuda"),
                    torch.zeros(batch, device="cuda").long(),
                )
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            else:
                tokens = torch.randint(WORDS, (batch, 384), device="cuda")
                loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return int(torch.cuda.max_memory_allocated())


def peak(name: str, batch: int, checkpointed: bool = False) -> int | None:
    """Return the peak from a clean start, or None if the batch does not fit."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    try:
        return train(name, batch, checkpointed)
    except torch.OutOfMemoryError:
        return None


def truth(name: str) -> dict[str, int | None]:
    """Return the peaks, and the largest batch that runs."""
    fits = batch = MODELS[name][0]
    found = {"batch": batch, "peak": peak(name, batch), "checkpointed": peak(name, batch, True)}
    found["tripled"], fails = peak(name, 3 * batch), 16 * batch
    while fails - fits > max(1, fits // 40):
        middle = (fits + fails) // 2
        fits, fails = (middle, fails) if peak(name, middle) else (fits, middle)
    return found | {"fits": fits, "fails": fails}


if __name__ == "__main__":
    torch.cuda.set_per_process_memory_fraction(LIMIT_BYTES / torch.cuda.mem_get_info()[1])
    if len(sys.argv) > 2:
        train(sys.argv[1], int(float(sys.argv[2]) * MODELS[sys.argv[1]][0]), steps=6)
    else:
        print(json.dumps(truth(sys.argv[1]) | {"block": MODELS[sys.argv[1]][1]}))
