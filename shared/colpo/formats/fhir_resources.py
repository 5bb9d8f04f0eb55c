"""Finding things in FHIR JSON. It is not validated: real senders' rarely would pass."""

from collections.abc import Iterator
from typing import Any

from colpo.domain.errors import Unusable
from colpo.formats.observations import Coding, Concept
from colpo.formats.text import MAX_PARTS, TOO_MANY_PARTS

MAX_NESTING = 8
# They are looked through again for each observation that refers to the resource.
_MAX_IDS = 100

Resource = dict[str, Any]


def find(node: object, path: str) -> list[Any]:
    """All that lies at a dotted path, as FHIRPath would give it: lists are stepped through."""
    name, _, rest = path.partition(".")
    if not isinstance(node, dict) or name not in node:
        return []
    values = node[name] if isinstance(node[name], list) else [node[name]]
    return [found for value in values for found in find(value, rest)] if rest else [*values]


def text(node: object, *paths: str) -> str:
    """The first text or number at any of the paths."""
    if not isinstance(node, dict):
        return ""
    for path in paths:
        direct = node.get(path)
        if type(direct) is str and (written := direct.strip()):
            return written
        if direct is not None or "." in path:  # Most that are asked for are plain text, or absent.
            for value in find(node, path):
                if type(value) in (str, int, float) and (written := str(value).strip()):
                    return written
    return ""


def concept(node: object) -> Concept:
    if isinstance(node, str):
        return Concept((Coding(node),))
    codings = [
        Coding(text(each, "code"), text(each, "display"), text(each, "system"))
        for each in find(node, "coding") or [node]
    ]
    return Concept(tuple(each for each in codings if each.code or each.display), text(node, "text"))


class Document:
    """The resources of one message, and what their references lead to."""

    def __init__(self, root: object) -> None:
        if not text(root, "resourceType"):
            raise Unusable("a FHIR resource must be a JSON object with a resourceType")
        self.resources: list[Resource] = []
        self._targets: dict[object, list[Resource]] = {}
        self._containers: dict[int, Resource] = {}
        self._add(root, "", 0)

    def targets(self, resource: Resource, reference: object) -> list[Resource]:
        """More than one only where a sender gave two resources the same id."""
        address = text(reference, "reference")
        if address.startswith("#"):
            container = self._containers.get(id(resource), resource)
            return self._targets.get((id(container), address[1:]), [])
        return self._targets.get(address) or self._targets.get(relative(address), [])

    def members(self, resource: Resource) -> Iterator[Resource]:
        addresses = {text(x, "reference"): x for x in find(resource, "result")}
        addresses |= {text(x, "reference"): x for x in find(resource, "hasMember")}
        for reference in addresses.values():
            yield from self.targets(resource, reference)[:MAX_NESTING]

    def _add(self, resource: Any, address: object, depth: int) -> None:
        kind = text(resource, "resourceType")
        if not kind or not isinstance(resource, dict):
            raise Unusable("an entry of the Bundle is not a resource with a resourceType")
        if depth > MAX_NESTING:
            raise Unusable(f"resources are nested beyond the limit of {MAX_NESTING}")
        if len(self.resources) >= MAX_PARTS:
            raise Unusable(f"{TOO_MANY_PARTS} resources")
        if len(find(resource, "identifier") + find(resource, "specimen")) > _MAX_IDS:
            raise Unusable(f"a resource has over the limit of {_MAX_IDS} ids and specimens")
        self.resources.append(resource)
        is_contained = id(resource) in self._containers
        own = "" if is_contained else text(resource, "id")
        for name in filter(None, {address, own and f"{kind}/{own}"}):
            self._targets.setdefault(name, []).append(resource)
        for entry in find(resource, "entry") if kind == "Bundle" else ():
            for inner in find(entry, "resource"):
                self._add(inner, text(entry, "fullUrl"), depth + 1)
        for inner in find(resource, "contained"):
            self._containers[id(inner)] = resource
            self._add(inner, (id(resource), text(inner, "id")), depth + 1)


def relative(address: str) -> str:
    """`Patient/7` for `https://host/fhir/Patient/7/_history/2`."""
    return "/".join(address.partition("/_history")[0].split("/")[-2:])
