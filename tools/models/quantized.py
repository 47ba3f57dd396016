"""Static int8 networks, quantized by torchao's PT2E flow."""

from functools import partial

import torch
from torch import Tensor, nn

from models import zoo
from models.cases import Case, Cases, Lambda, relative_error

WEIGHTED = {torch.ops.aten.conv2d.default, torch.ops.aten.linear.default}
SUMS = {torch.ops.aten.add.Tensor, torch.ops.aten.add_.Tensor}
CLAMPS = ("relu", "hardtanh")


def static_int8(model: nn.Module, x: Tensor) -> nn.Module:
    """Activations per tensor and weights per channel, for convolution, linear and add; calibrated on `x`."""
    from torchao.quantization import pt2e
    from torchao.quantization.pt2e import quantizer
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    activations = quantizer.QuantizationSpec(torch.int8, pt2e.MinMaxObserver, -128, 127, torch.per_tensor_affine)
    weights = quantizer.QuantizationSpec(
        torch.int8, pt2e.PerChannelMinMaxObserver, -127, 127, torch.per_channel_symmetric, ch_axis=0
    )

    class Static(quantizer.Quantizer):  # type: ignore[misc]
        def annotate(self, module: torch.fx.GraphModule) -> torch.fx.GraphModule:
            for node in module.graph.nodes:
                if node.target not in WEIGHTED | SUMS:
                    continue
                inputs = {node.args[0]: activations, node.args[1]: activations if node.target in SUMS else weights}
                node.meta["quantization_annotation"] = quantizer.QuantizationAnnotation(inputs, _annotated=True)
                user = next(iter(node.users))
                last = user if len(node.users) == 1 and any(name in str(user.target) for name in CLAMPS) else node
                blank = quantizer.QuantizationAnnotation(_annotated=True)
                last.meta.setdefault("quantization_annotation", blank).output_qspec = activations
            return module

        def validate(self, module: torch.fx.GraphModule) -> None:
            pass

    observed = prepare_pt2e(torch.export.export(model, (x,)).module(), Static())
    observed(x)
    wrapped = Lambda(lambda net, x: net(x), convert_pt2e(observed))
    wrapped.training = False
    return wrapped


def network(name: str) -> Case:
    case = zoo.vision(name)
    return Case(static_int8(case.model, case.inputs[0]), case.inputs, unquantized=case.model)


def judge(actual: Tensor, expected: Tensor, exact: Tensor) -> str | None:
    """Rounding makes small differences grow, so the measure is the float network, and the bar PyTorch's own error."""
    ours, theirs = relative_error(actual, exact), relative_error(expected, exact)
    return None if ours <= 1.25 * theirs else f"off the float result by {ours:.1e}, and PyTorch by {theirs:.1e}"


MODELS: Cases = {f"{name}_int8": partial(network, name) for name in ("mobilenet_v2", "resnet50")}
