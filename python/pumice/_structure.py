"""Nested inputs and outputs, from PyTorch's description of them, with or without PyTorch."""

import json
import sys
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pumice.errors import InvalidArgumentError

# A None or a string, which the model's flat inputs and outputs leave out.
CONSTANT = "pumice.constant"
PLAIN_TYPES: dict[str | None, Any] = {
    "builtins.tuple": tuple,
    "builtins.list": list,
    "builtins.dict": dict,
    "collections.OrderedDict": OrderedDict,
}


@dataclass(frozen=True)
class Tree:
    type: str | None = None
    """None for a leaf."""
    context: Any = None
    children: tuple["Tree", ...] = ()
    keys: list[Any] | None = None
    """The keys or field names of the children, where they have any."""


def parse(text: str) -> Tree:
    return parse_node(json.loads(text)[1])


def flat_tuple(count: int) -> Tree:
    return Tree("builtins.tuple", children=(Tree(),) * count)


def parse_node(node: dict[str, Any]) -> Tree:
    context = node["context"]
    if isinstance(context, str):
        with suppress(ValueError):
            context = json.loads(context)
    children = tuple(map(parse_node, node["children_spec"]))
    keys = context.get("dict_context") if isinstance(context, dict) else context
    if isinstance(keys, list) and keys and isinstance(keys[0], list):
        keys = keys[0]  # A data class lists its fields, and then those that were None.
    return Tree(
        node["type"], context, children, keys if isinstance(keys, list) and len(keys) == len(children) else None
    )


def children_of(tree: Tree, value: Any, path: str) -> Sequence[Any]:
    if tree.keys is None:
        if isinstance(value, list | tuple) and len(value) == len(tree.children):
            return value
        found = f"has {len(value)} items" if isinstance(value, list | tuple) else f"is a {type(value).__name__}"
        raise InvalidArgumentError(f"{path} {found}, but the model takes a sequence of {len(tree.children)}")
    if isinstance(value, Mapping):
        if set(value) == set(tree.keys):
            return [value[key] for key in tree.keys]
        raise InvalidArgumentError(f"{path} has the keys {list(value)}, but the model takes {tree.keys}")
    if all(hasattr(value, str(key)) for key in tree.keys):
        return [getattr(value, key) for key in tree.keys]
    raise InvalidArgumentError(f"{path} is a {type(value).__name__}, but the model takes a dict of {tree.keys}")


def flatten(tree: Tree, value: Any, path: str, leaves: list[Any]) -> None:
    if tree.type is None:
        leaves.append(value)
    elif tree.type == CONSTANT:
        if type(value) is not type(tree.context) or value != tree.context:
            raise InvalidArgumentError(f"{path} must be {tree.context!r}, as it was when the model was exported")
    else:
        for position, item in enumerate(children_of(tree, value, path)):
            flatten(
                tree.children[position], item, f"{path}[{tree.keys[position] if tree.keys else position!r}]", leaves
            )


def rebuild_custom(tree: Tree, items: list[Any]) -> Any:
    """As the model's own class if the program has registered that with PyTorch, and else as a dict or tuple.

    A name in a file never makes us import a module.
    """
    pytree = sys.modules.get("torch.utils._pytree")
    known = pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE if pytree else {}
    if tree.type == "collections.namedtuple":
        return known[tree.context](*items) if tree.context in known else tuple(items)
    if pytree and tree.type in known and tree.type != "collections.defaultdict":
        load_context = pytree.SUPPORTED_SERIALIZED_TYPES[known[tree.type]].from_dumpable_context
        context = load_context(tree.context) if load_context else tree.context
        return pytree.SUPPORTED_NODES[known[tree.type]].unflatten_fn(items, context)
    return tuple(items) if tree.keys is None else dict(zip(tree.keys, items, strict=True))


def unflatten(tree: Tree, leaves: Iterator[Any]) -> Any:
    if tree.type is None:
        return next(leaves)
    if tree.type == CONSTANT:
        return tree.context
    items = [unflatten(child, leaves) for child in tree.children]
    if tree.type not in PLAIN_TYPES:
        return rebuild_custom(tree, items)
    return PLAIN_TYPES[tree.type](items if tree.keys is None else zip(tree.keys, items, strict=True))


def leaves_of(tree: Tree) -> Iterator[Tree]:
    """With the constants."""
    if tree.type in (None, CONSTANT):
        yield tree
    for child in tree.children:
        yield from leaves_of(child)
