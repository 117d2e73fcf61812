"""Trains a ResNet-50 in fp32 on made-up images, which a DataLoader augments."""

import time

import torch
import torchvision
from torchvision import transforms

augment = transforms.Compose(
    [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
)
images = torchvision.datasets.FakeData(200_000, (3, 256, 256), 1000, augment)
loader = torch.utils.data.DataLoader(images, batch_size=64, num_workers=2)
model = torchvision.models.resnet50().cuda()
optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

began = time.perf_counter()
for step, (inputs, labels) in enumerate(loader):
    inputs, labels = inputs.cuda(), labels.cuda()
    loss = torch.nn.functional.cross_entropy(model(inputs), labels)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if step % 10 == 9:
        loss.item()
        print(f"RESULT {1e3 * (time.perf_counter() - began) / 10:.2f} ms", flush=True)
        began = time.perf_counter()
