"""Trains a ResNet-18 on images whose size changes in every step, with cuDNN's benchmark on unless told "heuristic"."""

import random

import own_clock
import torch
import torchvision

torch.backends.cudnn.benchmark = not own_clock.changed("heuristic")
model = torchvision.models.resnet18().cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
sizes = random.Random(0)


def step() -> None:
    images = torch.randn(16, 3, sizes.randrange(400, 800), sizes.randrange(400, 800), device="cuda")
    loss = model(images).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


own_clock.run(step, torch.cuda.synchronize, warm_up=2)
