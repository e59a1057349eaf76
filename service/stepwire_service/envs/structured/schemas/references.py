"""Follows references inside one schema document. Nothing is ever fetched."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urljoin

from stepwire_service.envs.structured.values import Json, children

Node = dict[str, Any]

_BASE = "https://schema.invalid/"
_MAPS_OF_SCHEMAS = frozenset(
    {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
)
_DATA = frozenset({"const", "enum", "default", "examples"})
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


def subschemas(node: Json) -> Iterator[Node]:
    """The schemas written directly inside a schema, under any keyword."""
    for keyword, value in children(node):
        if keyword in _MAPS_OF_SCHEMAS or isinstance(value, list):
            found = [child for _, child in children(value)]
        else:
            found = [value]
        if keyword not in _DATA:
            yield from (child for child in found if isinstance(child, dict))


class References:
    """An index of a document's `$id`s and anchors, built when the first reference is followed."""

    def __init__(self, document: Json) -> None:
        self._document = document
        self._bases: dict[int, str] = {}
        self._named: dict[str, Json] = {}
        self._dynamic: dict[str, list[Node]] = {}

    def targets(self, node: Node) -> list[Json]:
        """What the node's references lead to. One that leaves the document leads nowhere."""
        found = (self._resolve(node, node[keyword]) for keyword in _REFERENCES if keyword in node)
        return [target for target in found if target is not None]

    def possible_targets(self, node: Node) -> list[Json]:
        """The same, with every node that a dynamic reference might choose."""
        found = self.targets(node)
        anchor = str(node.get("$dynamicRef", node.get("$recursiveRef", "#/"))).rpartition("#")[2]
        others = self._dynamic.get(anchor, ())
        return found + [other for other in others if all(other is not x for x in found)]

    def _resolve(self, node: Node, reference: object) -> Json:
        if not self._named:
            self._named[_BASE] = self._document
            self._index(self._document, _BASE)
        address, _, fragment = str(reference).partition("#")
        base = _join(self._bases.get(id(node), _BASE), address)
        if fragment and not fragment.startswith("/"):
            return self._named.get(f"{base}#{fragment}")
        target = self._named.get(base)
        for token in unquote(fragment).split("/")[1:]:
            step = token.replace("~1", "/").replace("~0", "~")
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            target = target.get(step) if isinstance(target, dict) else None
        if isinstance(target, dict) and id(target) not in self._bases:
            self._index(target, base)
        return target

    def _index(self, node: Node, base: str) -> None:
        identifier = node.get("$id", node.get("id"))
        if isinstance(identifier, str):
            address, _, fragment = identifier.partition("#")
            base = _join(base, address)
            self._named.setdefault(f"{base}#{fragment}" if fragment else base, node)
        self._bases[id(node)] = base
        for keyword in ("$anchor", "$dynamicAnchor"):
            if keyword in node:
                self._named[f"{base}#{node[keyword]}"] = node
        if "$dynamicAnchor" in node or node.get("$recursiveAnchor") is True:
            self._dynamic.setdefault(str(node.get("$dynamicAnchor", "")), []).append(node)
        for child in subschemas(node):
            self._index(child, base)


def _join(base: str, address: str) -> str:
    try:
        return urljoin(base, address) if address else base
    except ValueError:
        return address
