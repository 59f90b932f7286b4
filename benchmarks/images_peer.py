"""What `nnctl init` writes for few photographs, as a timm script: frozen features once, and a linear head on them.

python benchmarks/images_peer.py FOLDER NAME SIZE EPOCHS
"""

import sys

import torch

if torch.__version__.endswith("+cpu"):  # PyPI's torchvision cannot load its own operators there
    for operator in ("nms", "qnms"):
        torch.library.define(f"torchvision::{operator}", "(Tensor boxes, Tensor scores, float threshold) -> Tensor")
import timm
from torch.nn.functional import cross_entropy
from torchvision import datasets, transforms

BATCH_SIZE = 32


def main(folder: str, name: str, size: int, epochs: int) -> None:
    backbone = timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=0).eval()
    backbone = backbone.to(memory_format=torch.channels_last)
    settings = backbone.pretrained_cfg
    resize = transforms.Resize((size, size), transforms.InterpolationMode.BICUBIC)
    steps = [resize, transforms.ToTensor(), transforms.Normalize(settings["mean"], settings["std"])]
    images = datasets.ImageFolder(folder, transforms.Compose(steps))
    with torch.no_grad():
        batches = torch.utils.data.DataLoader(images, BATCH_SIZE)
        features = torch.cat([backbone(x.contiguous(memory_format=torch.channels_last)) for x, _ in batches])

    labels = torch.tensor(images.targets)
    validation, training = torch.randperm(len(labels)).tensor_split([len(labels) * 15 // 100])
    head = torch.nn.Sequential(torch.nn.Dropout(0.3), torch.nn.Linear(features.shape[1], len(images.classes)))
    optimizer = torch.optim.Adam(head.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.003, epochs * len(training.split(BATCH_SIZE)))
    for _ in range(epochs):
        head.train()
        for rows in training[torch.randperm(len(training))].split(BATCH_SIZE):
            optimizer.zero_grad()
            cross_entropy(head(features[rows]), labels[rows]).backward()
            optimizer.step()
            schedule.step()
        print((head.eval()(features[validation]).argmax(1) == labels[validation]).float().mean().item())
    torch.save(torch.nn.Sequential(backbone, head).state_dict(), "peer.pt")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
