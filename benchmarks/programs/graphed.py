"""Captures a model's forward pass in a CUDA graph, and replays it."""

import torch

layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 4).cuda()
batch = torch.randn(8, 256, 512, device="cuda")
with torch.no_grad():
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(5):
            model(batch)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = model(batch)
    for _ in range(300):
        graph.replay()
        result.sum().item()
