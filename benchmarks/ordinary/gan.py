"""Trains a convolutional GAN on made-up pictures, with an optimiser for each of its two networks."""

import time
from itertools import pairwise

import torch
from torch import nn
from torch.nn.functional import softplus

WIDTHS, BATCH, STEPS = [1024, 512, 256, 128], 256, 40
generator = nn.Sequential(nn.ConvTranspose2d(100, 1024, 4), nn.BatchNorm2d(1024), nn.ReLU())
for wide, narrow in pairwise(WIDTHS):
    generator.extend([nn.ConvTranspose2d(wide, narrow, 4, 2, 1, bias=False), nn.BatchNorm2d(narrow), nn.ReLU()])
generator.extend([nn.ConvTranspose2d(128, 3, 4, 2, 1), nn.Tanh()])
critic = nn.Sequential(nn.Conv2d(3, 128, 4, 2, 1), nn.LeakyReLU(0.2))
for narrow, wide in pairwise(reversed(WIDTHS)):
    critic.extend([nn.Conv2d(narrow, wide, 4, 2, 1, bias=False), nn.BatchNorm2d(wide), nn.LeakyReLU(0.2)])
critic.append(nn.Conv2d(1024, 1, 4))
generator, critic = generator.cuda(), critic.cuda()
generator_optimiser = torch.optim.Adam(generator.parameters(), lr=2e-4, betas=(0.5, 0.999))
critic_optimiser = torch.optim.Adam(critic.parameters(), lr=2e-4, betas=(0.5, 0.999))
pictures = torch.rand(STEPS * BATCH, 3, 64, 64).cuda() * 2 - 1

began = time.perf_counter()
for _ in range(200):
    for real in pictures.split(BATCH):
        fake = generator(torch.randn(BATCH, 100, 1, 1, device="cuda"))
        critic_loss = softplus(-critic(real)).mean() + softplus(critic(fake.detach())).mean()
        critic_optimiser.zero_grad()
        critic_loss.backward()
        critic_optimiser.step()
        generator_loss = softplus(-critic(fake)).mean()
        generator_optimiser.zero_grad()
        generator_loss.backward()
        generator_optimiser.step()
    generator_loss.item()
    print(f"RESULT {1e3 * (time.perf_counter() - began) / STEPS:.2f} ms", flush=True)
    began = time.perf_counter()
