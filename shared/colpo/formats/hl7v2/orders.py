"""Which patient, specimen and order each OBX belongs to."""

from collections.abc import Iterator
from typing import NamedTuple

from colpo.formats.hl7v2.segments import MAX_CODE_LENGTH, Segment, Syntax, field_of
from colpo.formats.mapping import SenderMapping
from colpo.formats.mapping_sections import Ids
from colpo.formats.observations import Subject

_PATIENT_FIELDS = ("PID-3", "PID-2")
_SPECIMEN_FIELDS = ("SPM-2.2", "SPM-2.1", "SAC-3", "OBR-3", "ORC-3", "OBR-2", "ORC-2")
# HL7 table 0369: blind sample, calibrators, electronic and proficiency checks, and controls.
_CONTROL_ROLES = frozenset("BCEFOQV")


class Order(NamedTuple):
    """The segments that stand over some results, by name."""

    segments: dict[str, Segment]
    results: list[Segment]
    # A second specimen of an order that was already met.
    is_continued: bool = False


def find_orders(segments: list[Segment], syntax: Syntax) -> list[Order]:
    """ORU puts an order's specimen after it and OUL before it, but senders do not all agree."""
    opening = next((each[0] for each in segments if each[0] in ("SPM", "SAC", "OBR")), "OBR")
    walk = _Walk(specimen_first=opening != "OBR")
    for segment in segments:
        if step := _STEPS.get(segment[0]):
            step(walk, segment)
    _share_specimens(walk.orders, syntax)
    return walk.orders


def subject_of(order: Order, syntax: Syntax, mapping: SenderMapping) -> Subject:
    spm, obr = order.segments.get("SPM"), order.segments.get("OBR")
    patient_id = _find_id(order, syntax, mapping.patients, _PATIENT_FIELDS)
    lacks_issuer = patient_id is None and mapping.patients.issuer and "PID" in order.segments
    return Subject(
        _find_id(order, syntax, mapping.specimens, _SPECIMEN_FIELDS),
        patient_id,
        syntax.first(spm, 17) or syntax.first(obr, 7),
        (syntax.first(spm, 11) or syntax.first(obr, 15, 7)).upper() in _CONTROL_ROLES,
        f"the patient has no id issued by {mapping.patients.issuer}" if lacks_issuer else None,
    )


class _Walk:
    def __init__(self, *, specimen_first: bool) -> None:
        self.specimen_first = specimen_first
        self.orders: list[Order] = []
        self.context: dict[str, Segment] = {}
        self.open: Order | None = None

    def patient(self, segment: Segment) -> None:
        self.context, self.open = {segment[0]: segment}, None

    def visit(self, pv1: Segment) -> None:
        self.context["PV1"] = pv1

    def specimen(self, segment: Segment) -> None:
        name = segment[0]
        if self.specimen_first:
            self.context.pop("SAC", None)
            self.context[name], self.open = segment, None
        elif self.open and name == "SPM" and name in self.open.segments:
            self._start(Order(self.open.segments | {name: segment}, [], is_continued=True))
        elif self.open:
            self.open.segments.setdefault(name, segment)

    def common_order(self, orc: Segment) -> None:
        order = self.open
        if self.specimen_first and order and not order.results and "ORC" not in order.segments:
            order.segments["ORC"] = orc
        else:
            self.context["ORC"] = orc

    def request(self, obr: Segment) -> None:
        self._start(Order(self.context | {"OBR": obr}, []))
        self.context.pop("ORC", None)

    def result(self, obx: Segment) -> None:
        (self.open or self._start(Order(dict(self.context), []))).results.append(obx)

    def _start(self, order: Order) -> Order:
        self.open = order
        self.orders.append(order)
        return order


_STEPS = {
    "MSH": _Walk.patient,  # A second message in the same frame is not about the first's patient.
    "PID": _Walk.patient,
    "PV1": _Walk.visit,
    "SPM": _Walk.specimen,
    "SAC": _Walk.specimen,
    "ORC": _Walk.common_order,
    "OBR": _Walk.request,
    "OBX": _Walk.result,
}


def _share_specimens(orders: list[Order], syntax: Syntax) -> None:
    """Orders with the same filler number may give their one SPM only once."""
    if len(orders) < 2:
        return
    numbered = [(syntax.first(order.segments.get("OBR"), 3), order.segments) for order in orders]
    specimens = {number: each["SPM"] for number, each in reversed(numbered) if "SPM" in each}
    for number, segments in numbered:
        if number and number in specimens:
            segments.setdefault("SPM", specimens[number])


def _find_id(order: Order, syntax: Syntax, ids: Ids, usual: tuple[str, ...]) -> str | None:
    for place in ids.fields or usual:
        if segment := order.segments.get(place[:3]):
            found = [
                parts
                for parts in _identifiers(segment, place[4:], syntax)
                if parts[0] and (ids.issuer is None or ids.issuer in parts[1:])
            ]
            if found:
                # Of several, the medical record number: it is the one that a patient keeps.
                return next((parts for parts in found if "MR" in parts[1:]), found[0])[0]
    return None


def _identifiers(segment: Segment, place: str, syntax: Syntax) -> Iterator[list[str]]:
    """Each id in the field, followed by what is said of it, such as its issuer and its type."""
    field, _, component = place.partition(".")
    for repetition in field_of(segment, int(field))[:MAX_CODE_LENGTH].split(syntax.repetition):
        parts = repetition.split(syntax.component)
        if component and segment[0] == "SPM":
            parts = parts[int(component) - 1 : int(component)]
        elif component:
            parts = parts[int(component) - 1 :]
        pieces = syntax.subcomponent.join(parts).split(syntax.subcomponent)
        yield [syntax.text(piece) for piece in pieces]
