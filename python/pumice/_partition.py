"""Divides a functional graph of ATen ops between Pumice and PyTorch.

Views and arithmetic on sizes belong to neither side: they are repeated wherever they are read. So only tensors that own
their memory leave Pumice, and PyTorch makes the views of them, which share memory as they do in eager mode.
"""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Sequence

import torch
from torch import fx
from torch._ops import OperatorBase, OpOverload

aten = torch.ops.aten
NARROWING = (aten.slice.Tensor, aten.select.int)


def is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return isinstance(node.target, OpOverload) and (node.target.is_view or node.target is aten._unsafe_view.default)


def base_of(node: fx.Node) -> fx.Node:
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def is_op(node: fx.Node) -> bool:
    """Not Python's own arithmetic, nor a `getitem`."""
    return isinstance(node.target, OperatorBase)


def computes(node: fx.Node) -> bool:
    return is_op(node) and not is_view(node)


def writes(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def lone_slices(graph: fx.Graph) -> set[fx.Node]:
    """The outputs that are all that is returned of a larger result, as in `logits[:, -1]`. Pumice takes these views
    itself, to spare copying the rest to the host."""
    outputs = graph.output_node().all_input_nodes
    sharers = Counter(map(base_of, outputs))

    def is_slice(node: fx.Node) -> bool:
        while is_view(node) and node.target in (*NARROWING, aten.view.default, aten._unsafe_view.default):
            node = node.all_input_nodes[0]
        return not is_view(node) and node.op == "call_function"

    return {node for node in outputs if node.target in NARROWING and is_slice(node) and sharers[base_of(node)] == 1}


def runs_between(graph: fx.Graph, refused: Collection[fx.Node]) -> list[list[fx.Node]]:
    """The ops that compute something, in runs that the `refused` nodes interrupt."""
    runs: list[list[fx.Node]] = [[]]
    for node in graph.nodes:
        if node in refused:
            runs.append([])
        elif computes(node):
            runs[-1].append(node)
    return [run for run in runs if run]


def extract(
    module: fx.GraphModule, nodes: Sequence[fx.Node], outputs: Sequence[fx.Node]
) -> tuple[fx.GraphModule, list[fx.Node]]:
    """A module of these nodes alone, and the nodes whose values it takes as arguments."""
    graph, inside = fx.Graph(), set(nodes)
    inputs = list(dict.fromkeys(other for node in nodes for other in node.all_input_nodes if other not in inside))
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node, placeholder in copies.items():
        placeholder.meta["val"] = node.meta.get("val")
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in outputs))
    return fx.GraphModule(module, graph), inputs


def with_repeated(nodes: Collection[fx.Node], is_repeated: Callable[[fx.Node], bool]) -> set[fx.Node]:
    """`nodes`, and the repeated nodes that they read, directly or through others."""
    found, pending = set(nodes), list(nodes)
    while pending:
        fresh = [other for other in pending.pop().all_input_nodes if other not in found and is_repeated(other)]
        found.update(fresh)
        pending += fresh
    return found


def delegate(
    module: fx.GraphModule,
    runs: Sequence[Sequence[fx.Node]],
    refused: Collection[fx.Node],
    wrap: Callable[[fx.GraphModule], torch.nn.Module],
) -> fx.GraphModule:
    """`module`, with each run of ops replaced by a call of `wrap(graph of that run)`."""
    nodes = list(module.graph.nodes)
    order = {node: position for position, node in enumerate(nodes)}

    def is_repeated(node: fx.Node) -> bool:
        if node.target is operator.getitem:
            return is_repeated(node.all_input_nodes[0])
        return node.op == "get_attr" or (node.op == "call_function" and node not in refused and not computes(node))

    # A run also owns the items of its ops' tuples.
    owned = [{*run, *(user for node in run for user in node.users if user.target is operator.getitem)} for run in runs]
    for node in lone_slices(module.graph):
        for own in owned:
            # The slice must read nothing that comes after the run.
            chain = with_repeated([node], is_repeated)
            sources = {other for link in chain for other in link.all_input_nodes} - chain
            if is_repeated(node) and base_of(node) in own and all(s in own or s.op == "placeholder" for s in sources):
                own.add(node)
    delegated = set().union(*owned)
    outer = with_repeated(
        [node for node in nodes if node not in delegated and not is_repeated(node)],
        lambda node: is_repeated(node) and node not in delegated,
    )
    contents = [with_repeated(own, is_repeated) for own in owned]
    shared = {
        other
        for content in (outer, *contents)
        for node in content
        for other in node.all_input_nodes
        if other not in content
    }

    graph, copies = fx.Graph(), {}
    last_of = {run[-1]: position for position, run in enumerate(runs)}

    def copy_of(node: fx.Node) -> fx.Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, copy_of)
        return copies[node]

    for node in nodes:
        if node in last_of:
            content = sorted(contents[last_of[node]], key=order.__getitem__)
            outputs = [other for other in content if other in owned[last_of[node]] and other in shared]
            if not any(isinstance(output.meta.get("val"), torch.Tensor) for output in outputs):
                for other in content:  # Sizes and assertions alone are not worth a model.
                    copy_of(other)
                continue
            part, inputs = extract(module, content, outputs)
            name = f"part{last_of[node]}"
            module.add_module(name, wrap(part))
            call = graph.call_module(name, tuple(map(copy_of, inputs)))
            copies |= {output: graph.call_function(operator.getitem, (call, i)) for i, output in enumerate(outputs)}
        elif node in outer and not is_repeated(node):
            copy_of(node)
    return fx.GraphModule(module, graph)
