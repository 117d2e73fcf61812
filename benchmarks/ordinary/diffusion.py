"""Trains a small U-Net in fp32 with Lightning, to predict the noise in made-up images."""

import time

import lightning
import torch
from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.GroupNorm(8, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1))
        self.second = nn.Sequential(nn.GroupNorm(8, outputs), nn.SiLU(), nn.Conv2d(outputs, outputs, 3, padding=1))
        self.of_time, self.skip = nn.Linear(128, outputs), nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, when: Tensor) -> Tensor:
        return self.skip(x) + self.second(self.first(x) + self.of_time(when)[:, :, None, None])


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.times, self.stem = nn.Embedding(1000, 128), nn.Conv2d(3, 128, 3, padding=1)
        self.down = nn.ModuleList([Block(128, 128), Block(128, 256)])
        self.middle = Block(256, 256)
        self.up = nn.ModuleList([Block(512, 128), Block(256, 128)])
        self.head = nn.Conv2d(128, 3, 3, padding=1)

    def forward(self, images: Tensor, times: Tensor) -> Tensor:
        x, when, skips = self.stem(images), self.times(times), []
        for block in self.down:
            skips.append(block(x, when))
            x = functional.avg_pool2d(skips[-1], 2)
        x = self.middle(x, when)
        for block in self.up:
            x = block(torch.cat([functional.interpolate(x, scale_factor=2), skips.pop()], 1), when)
        return self.head(x)


class Diffusion(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet()
        self.register_buffer("signal", torch.cumprod(1 - torch.linspace(1e-4, 0.02, 1000), 0))
        self.began = time.perf_counter()

    def training_step(self, images: Tensor, number: int) -> Tensor:
        times, noise = torch.randint(1000, (len(images),), device=self.device), torch.randn_like(images)
        signal = self.signal[times, None, None, None]
        loss = functional.mse_loss(self.unet(signal.sqrt() * images + (1 - signal).sqrt() * noise, times), noise)
        if self.global_step % 10 == 9:
            print(f"loss {loss.item():.3f}\nRESULT {1e3 * (time.perf_counter() - self.began) / 10:.2f} ms", flush=True)
            self.began = time.perf_counter()
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=2e-4)


loader = torch.utils.data.DataLoader(torch.rand(8192, 3, 64, 64) * 2 - 1, batch_size=64, shuffle=True)
model = Diffusion()
trainer = lightning.Trainer(
    max_epochs=50, gradient_clip_val=1, logger=False, enable_checkpointing=False, enable_progress_bar=False
)
trainer.fit(model, loader)
