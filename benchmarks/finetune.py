"""Fine-tune well-known timm networks the plain way and save them as ONNX, to stand for users' own networks.

python -m benchmarks.finetune DATA FOLDER
"""

import argparse
from pathlib import Path

import timm
import torch
from torch.nn import functional

from edgesift.images import open_data
from edgesift.preprocessing import Preprocessing

NETWORKS = (
    "mobilenetv3_small_100.lamb_in1k",
    "mobilenetv4_conv_small.e2400_r224_in1k",
    "efficientnet_b0.ra_in1k",
    "resnet18.a1_in1k",
)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIZE, EPOCHS, BATCH = 128, 3, 32


def normalised(pixels):
    return ((torch.from_numpy(pixels) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2)


def finetune(name, train):
    torch.manual_seed(0)
    network = timm.create_model(name, pretrained=True, num_classes=len(train.classes))
    network = network.to(memory_format=torch.channels_last)
    torch.nn.init.zeros_(network.get_classifier().weight)
    parameters = list(network.parameters())
    for parameter in parameters[: len(parameters) // 2]:
        parameter.requires_grad = False
    optimizer = torch.optim.AdamW(parameters[len(parameters) // 2 :], fused=True)
    steps = len(train) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.5e-3, total_steps=EPOCHS * steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(train))[: steps * BATCH].view(steps, BATCH).numpy():
            images = normalised(train.pixels(batch))
            logits = network(images.flip(3) if torch.rand(()) < 0.5 else images)
            functional.cross_entropy(
                logits, torch.from_numpy(train.labels[batch]), label_smoothing=0.1
            ).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    return network.eval().to(memory_format=torch.contiguous_format)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    train = open_data(arguments.data).split(Preprocessing(SIZE, SIZE)).train
    for name in NETWORKS:
        network, path = finetune(name, train), arguments.folder / f"{name}.onnx"
        torch.onnx.export(network, (torch.zeros(1, 3, SIZE, SIZE),), path, external_data=False)
    # Only timed, so it needs no training.
    small = timm.create_model(NETWORKS[1], num_classes=len(train.classes)).eval()
    torch.onnx.export(
        small, (torch.zeros(1, 3, 96, 96),), arguments.folder / "small-96.onnx", external_data=False
    )


if __name__ == "__main__":
    main()
