"""A small GPT that trains on random tokens, with an NVTX range around each part of a step."""

import argparse

import torch
from torch import nn
from torch.nn import functional

from kpipe import annotate

VOCABULARY = 8192
HEAD_WIDTH = 64


def build(width: int, layers: int) -> nn.ModuleDict:
    def block() -> nn.ModuleDict:
        mlp = [nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)]
        return nn.ModuleDict(
            {
                "qkv": nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width)),
                "merge": nn.Linear(width, width),
                "mlp": nn.Sequential(*mlp),
            }
        )

    return nn.ModuleDict(
        {
            "embed": nn.Embedding(VOCABULARY, width),
            "blocks": nn.ModuleList(block() for _ in range(layers)),
            "head": nn.Sequential(nn.LayerNorm(width), nn.Linear(width, VOCABULARY)),
        }
    )


def loss(model: nn.ModuleDict, tokens: torch.Tensor) -> torch.Tensor:
    x = model["embed"](tokens[:, :-1])
    for block in model["blocks"]:
        with annotate("attention"):
            q, k, v = block["qkv"](x).unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + block["merge"](mixed.transpose(1, 2).flatten(2))
        with annotate("mlp"):
            x = x + block["mlp"](x)
    return functional.cross_entropy(model["head"](x).flatten(0, 1), tokens[:, 1:].flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in ("steps", 100), ("batch", 16), ("length", 1024), ("width", 1024), ("layers", 4):
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = build(options.width, options.layers).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step() -> float:
        with annotate("data"):
            tokens = torch.randint(VOCABULARY, (options.batch, options.length + 1)).cuda()
        with annotate("forward"), torch.autocast("cuda", torch.bfloat16):
            value = loss(model, tokens)
        with annotate("backward"):
            value.backward()
        with annotate("optimizer"):
            optimizer.step()
            optimizer.zero_grad()
        return float(value.item())

    with annotate("warmup"):
        step()
        last = step()
    for _ in range(options.steps):
        with annotate("step", items=options.batch * options.length):
            last = step()
    print(f"loss {last:.3f} after {options.steps} steps")


if __name__ == "__main__":
    main()
