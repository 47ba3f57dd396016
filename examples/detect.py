"""Finds objects in a photo with a pretrained DETR on Vulkan, and draws their boxes on it."""

import argparse
import sys

import skimage.data
import torch
from PIL import Image, ImageDraw, ImageOps
from transformers import AutoModelForObjectDetection

import pumice

MODEL = "facebook/detr-resnet-50"
# ImageNet's, which the network was trained with.
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Detector(torch.nn.Module):
    """From a photo's bytes to scores, labels and corners, so that all of it runs on the device."""

    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.network, self.size = AutoModelForObjectDetection.from_pretrained(MODEL), size
        self.register_buffer("mean", torch.tensor(MEAN))
        self.register_buffer("deviation", torch.tensor(DEVIATION))

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        image = ((pixels / 255 - self.mean) / self.deviation).permute(2, 0, 1)[None]
        found = self.network(torch.nn.functional.interpolate(image, self.size, mode="bilinear", antialias=True))
        # The last class stands for no object.
        scores, labels = found.logits[0].softmax(-1)[:, :-1].max(-1)
        centre, extent = found.pred_boxes[0].split(2, -1)
        return scores, labels, torch.cat([centre - extent / 2, centre + extent / 2], -1)


def read_photo(path: str | None) -> Image.Image:
    if path is None:
        print("photo: a cup of coffee, by Rachel Michetti (CC0), from scikit-image")
        return Image.fromarray(skimage.data.coffee())
    return ImageOps.exif_transpose(Image.open(path)).convert("RGB")


def detect(arguments: argparse.Namespace) -> None:
    photo = read_photo(arguments.photo)
    scale = arguments.side / max(photo.size)
    detector = Detector((max(round(photo.height * scale), 32), max(round(photo.width * scale), 32))).eval()
    pixels = torch.frombuffer(bytearray(photo.tobytes()), dtype=torch.uint8).view(photo.height, photo.width, 3)
    model = pumice.compile(detector, (pixels,), device=arguments.device, precision=arguments.precision)

    canvas = ImageDraw.Draw(photo)
    for score, label, corners in zip(*model(pixels), strict=True):
        if score < arguments.threshold:
            continue
        box = (corners.clamp(0, 1) * torch.tensor(photo.size * 2)).round().int().tolist()
        caption = f"{detector.network.config.id2label[int(label)]} {score:.0%}"
        canvas.rectangle(box, outline="lime", width=3)
        canvas.text((box[0] + 6, box[1] + 4), caption, fill="white", font_size=16, stroke_width=2, stroke_fill="black")
        print(caption, "at", box)
    photo.save(arguments.output)
    print(f"wrote {arguments.output}; device: {model.device.name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", help="an image file; the default is a cup of coffee")
    parser.add_argument("--output", default="detected.png")
    parser.add_argument("--side", type=int, default=800, help="the longer side that the network sees")
    parser.add_argument("--threshold", type=float, default=0.8, help="the least score to draw")
    parser.add_argument("--device", help="an index or a part of a name")
    parser.add_argument("--precision", choices=("fp32", "fp16"), default="fp32")
    try:
        detect(parser.parse_args())
    except (OSError, ValueError, pumice.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
