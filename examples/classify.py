"""Classifies a photo with a pretrained ResNet-18 on Vulkan, and shows PyTorch's own answer beside it."""

import argparse
import statistics
import sys
import time

import skimage.data
import timm
import torch
from PIL import Image, ImageOps

import pumice

MODEL = "hf-hub:timm/resnet18.a1_in1k"


def read_photo(path: str | None) -> Image.Image:
    if path is None:
        print("photo: Chelsea the cat, by Stefan van der Walt (CC0), from scikit-image")
        return Image.fromarray(skimage.data.chelsea())
    return ImageOps.exif_transpose(Image.open(path)).convert("RGB")


def median_ms(model: pumice.Model, image: torch.Tensor) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < 1:
        start = time.perf_counter()
        model(image)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


@torch.no_grad()
def classify(arguments: argparse.Namespace) -> bool:
    photo = read_photo(arguments.photo)
    network = timm.create_model(MODEL, pretrained=True).eval()
    image = timm.data.create_transform(**timm.data.resolve_model_data_config(network))(photo)[None]

    model = pumice.compile(network, (image,), device=arguments.device, precision=arguments.precision)
    ours, theirs = model(image)[0].softmax(0), network(image)[0].softmax(0)

    labels, best = timm.data.ImageNetInfo(), ours.topk(5).indices.tolist()
    print(f"\n{'Pumice':>7} {'PyTorch':>8}")
    for index in best:
        print(f"{ours[index]:7.2%} {theirs[index]:8.2%}  {labels.index_to_description(index)}")
    print(f"\ndevice: {model.device.name} ({model.device.kind})")
    print(f"time: {median_ms(model, image):.2f} ms an image, {arguments.precision}")
    return best == theirs.topk(5).indices.tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", help="an image file; the default is a cat")
    parser.add_argument("--device", help="an index or a part of a name")
    parser.add_argument("--precision", choices=("fp32", "fp16"), default="fp32")
    try:
        if not classify(parser.parse_args()):
            sys.exit("the top five differ from PyTorch's")
    except (OSError, pumice.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
