"""YOLO-NAS-S and YOLO26n from their makers' own definitions, with box decoding in the graph.

Both packages ask for much that only training needs, some of it pinned to old versions. Install them with
`pip install --no-deps super-gradients ultralytics`; what they import and the machine lacks gets an empty stand-in.
"""

import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
import tempfile
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from models.cases import Case, Cases, Lambda, enlivened, judge_each, mismatch

SIDE = 640


class Anything(type):
    """Stands for a class, a function, a decorator or a constant that is never really used."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return Anything(name, (), {})

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return args[0] if len(args) == 1 and callable(args[0]) else cls


class StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Supplies the missing modules that `package` itself imports."""

    def __init__(self, package: str) -> None:
        self.package = package
        self.supplied: list[str] = []

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("importlib"):
            frame = frame.f_back
        is_wanted = frame.f_globals.get("__name__", "").partition(".")[0] == self.package
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_wanted else None

    def exec_module(self, module: types.ModuleType) -> None:
        self.supplied.append(module.__name__)
        vars(module).update(__getattr__=Anything("module", (), {}).__getattr__, __version__="0")


def replace_module(name: str, **contents: object) -> types.ModuleType:
    module = sys.modules.setdefault(name, types.ModuleType(name))
    vars(module).update(contents)
    return module


@contextmanager
def importing(package: str) -> Iterator[Path]:
    """Gives the package's folder. Keeps it offline, off the console and out of the home folder."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"pip install --no-deps {package.replace('_', '-')}", name=package)
    stand_ins = StandIns(package)
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stdout), redirect_stderr(sys.stderr):
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=folder)
        os.environ.update(
            CRASH_HANDLER="FALSE", UPLOAD_LOGS="FALSE", CONSOLE_LOG_LEVEL="ERROR", SUPER_GRADIENTS_LOG_DIR=folder
        )
        sys.meta_path.append(stand_ins)
        # This one exists, but fails to import without TensorBoard.
        stand_ins.exec_module(replace_module("torch.utils.tensorboard"))
        try:
            yield Path(spec.origin).parent
        finally:
            sys.meta_path.remove(stand_ins)
            for name in stand_ins.supplied:
                sys.modules.pop(name, None)


def scale_predictors(model: nn.Module) -> None:
    """The last layers start out near zero or with a large bias, which would give every image the same boxes."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d) and layer.bias is not None and layer.kernel_size == (1, 1):
            nn.init.kaiming_normal_(layer.weight)
            nn.init.normal_(layer.bias, std=0.1)


def yolo_nas_s() -> Case:
    import yaml

    with importing("super_gradients") as folder:

        def read_recipe(name: str) -> Any:
            return yaml.safe_load((folder / "recipes" / "arch_params" / f"{name}.yaml").read_text())

        # The first of these checks the pinned versions, and the second reads recipes through Hydra.
        package = replace_module("super_gradients", __path__=[str(folder)], __version__="")
        replace_module("super_gradients.training.models.arch_params_factory", get_arch_params=read_recipe)
        from super_gradients.common import is_distributed

        vars(package).update(is_distributed=is_distributed)
        from super_gradients.training.models import YoloNAS_S
        from super_gradients.training.utils import HpmStruct

        model = YoloNAS_S(HpmStruct(num_classes=80, bn_eps=1e-3))
    scale_predictors(model)

    def scores_and_boxes(net: nn.Module, image: Tensor) -> tuple[Tensor, Tensor]:
        # Under TorchScript, which ncnn is converted from, the head gives these two alone.
        boxes, scores = net(image) if torch.jit.is_tracing() else net(image)[0]
        return scores, boxes

    case = enlivened(Lambda(scores_and_boxes, model), torch.randn(1, 3, SIDE, SIDE))
    # As for any deployment, this folds each block's branches into one convolution.
    model.prep_model_for_conversion(input_size=(1, 3, SIDE, SIDE))
    # The head also returns anchors for its loss, which no peer should spend time on.
    vars(sys.modules[type(model.heads).__module__]).update(generate_anchors_for_grid_cell=lambda *_: (None,) * 4)
    return case


def yolo26n() -> Case:
    with importing("ultralytics"):
        from ultralytics.nn.tasks import DetectionModel

        model: Any = DetectionModel("yolo26n.yaml", verbose=False)
    head: Any = model.model[-1]
    head.end2end = True
    scale_predictors(model)

    # Both what goes into the top-k and what comes out of it.
    keep_best = head.postprocess
    head.postprocess = lambda candidates: (candidates[..., 4:], candidates[..., :4], keep_best(candidates))
    head.export = True
    case = enlivened(model, torch.randn(1, 3, SIDE, SIDE))
    # As for any deployment, this folds the batch norms and drops the head that only training uses.
    model.fuse(verbose=False)
    return case


def judge_detections(actual: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> str | None:
    """For (scores, boxes, the best rows of box, score and class). Near ties reorder those rows, so they are a set."""
    if fault := judge_each(actual[:2], expected[:2], tolerance):
        return fault
    (scores,), (boxes,), (best,) = expected
    (ours,) = actual[2]
    if fault := mismatch(ours[:, 4], best[:, 4], tolerance):
        return f"the best scores: {fault}"
    # Each row must be one of PyTorch's candidates, and no candidate may serve twice.
    classes = ours[:, 5].long()
    distance = torch.cdist(ours[:, :4], boxes, p=float("inf")) / boxes.square().mean().sqrt()
    distance, anchors = distance.maximum((scores.T[classes] - ours[:, 4:5]).abs()).min(1)
    if strays := int((distance > 10 * tolerance).sum()):
        return f"{strays} detections are none of PyTorch's"
    return None if len(torch.stack([anchors, classes], 1).unique(dim=0)) == len(ours) else "a detection is repeated"


MODELS: Cases = {"yolo_nas_s": yolo_nas_s, "yolo26n": yolo26n}
