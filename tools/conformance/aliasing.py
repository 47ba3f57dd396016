"""Cases that write to each result of an op, and return its inputs. They show whether it views or copies."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from conformance.samples import Case, cases, runs_in_pytorch


def transposed(x: Tensor) -> Tensor:
    reverse = list(reversed(range(x.dim())))
    return x.permute(reverse).clone(memory_format=torch.contiguous_format).permute(reverse)


# Each gives a tensor with the same elements in new memory.
LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "contiguous": lambda x: x.clone(memory_format=torch.contiguous_format),
    "transposed": transposed,
    "with gaps": lambda x: torch.stack([x, x], -1)[..., 1],
}


@dataclass
class WrittenCase(Case):
    layout: str

    def call(self, tensors: Iterator[Tensor]) -> list[Any]:
        """The inputs after a write to each result, and then the results, which show whether they view each other."""
        inputs = [LAYOUTS[self.layout](next(tensors)) for _ in self.tensors()]
        results = [result for result in super().call(iter(inputs)) if isinstance(result, Tensor)]
        for position, result in enumerate(results):
            result.fill_(101 + position % 20)
        return [*inputs, *results]

    def describe(self) -> str:
        return f"{super().describe()}, {self.layout}"


def shares_memory(case: Case) -> bool:
    """Whether eager PyTorch gives a result that shares memory with an input or another result."""
    tensors = WrittenCase(case.op, case.number, case.arguments, "contiguous").expected()
    addresses = [x.untyped_storage().data_ptr() for x in tensors if x.numel()]
    return len(set(addresses)) < len(addresses)


def written_cases(name: str, dtype: str, most: int | None, seed: int) -> list[Case]:
    """In each layout, `most` samples whose results share memory in PyTorch and `most` whose results do not."""

    def is_sharing(case: Case) -> bool:
        return runs_in_pytorch(WrittenCase(case.op, 0, case.arguments, "contiguous")) and shares_memory(case)

    sharing = cases(name, dtype, most, seed, is_sharing)
    others = cases(name, dtype, most, seed, lambda case: not is_sharing(case))
    written = [
        WrittenCase(case.op, case.number, case.arguments, layout) for case in sharing + others for layout in LAYOUTS
    ]
    return list(filter(runs_in_pytorch, written))
