"""Fine-tunes a SegFormer in fp32 with transformers' Trainer, on made-up images that its dataset normalises."""

import time

import torch
from transformers import SegformerConfig, SegformerForSemanticSegmentation, Trainer, TrainerCallback, TrainingArguments


class Scenes(torch.utils.data.Dataset):
    def __init__(self) -> None:
        self.images = torch.randint(256, (32, 3, 512, 512), dtype=torch.uint8)

    def __len__(self) -> int:
        return 40_000

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        image = self.images[index % len(self.images)]
        image = image.flip(-1) if index % 3 else image
        return {"pixel_values": (image / 255 - 0.45) / 0.22, "labels": image[0].long() % 19}


class Clock(TrainerCallback):
    began = time.perf_counter()

    def on_log(self, *arguments: object, **keywords: object) -> None:
        print(f"RESULT {1e3 * (time.perf_counter() - self.began) / 10:.2f} ms", flush=True)
        self.began = time.perf_counter()


model = SegformerForSemanticSegmentation(SegformerConfig(hidden_sizes=[64, 128, 320, 512], num_labels=19))
settings = TrainingArguments(
    "out", per_device_train_batch_size=8, logging_steps=10, save_strategy="no", report_to=[], disable_tqdm=True
)
Trainer(model, settings, train_dataset=Scenes(), callbacks=[Clock()]).train()
