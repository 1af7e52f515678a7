"""Reading a program that XLA compiled for a GPU: its launches, its loops, and the time that those imply on an H100."""

import collections
import math
import re
from typing import NamedTuple

SECONDS_PER_LAUNCH, BYTES_PER_SECOND, OPERATIONS_PER_SECOND = 3e-6, 2.7e12, 1.6e13
PRODUCT_OPERATIONS_PER_SECOND, SORT_PASSES = 4e13, 8

_LINE = re.compile(r"\s*(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(.*)")
_LAUNCHES = {"fusion", "custom-call", "copy", "sort"}
_FREE = {
    "parameter",
    "constant",
    "bitcast",
    "broadcast",
    "reshape",
    "tuple",
    "get-tuple-element",
    "slice",
    "iota",
    "transpose",
}
_PARTIAL_READS = {"dynamic-slice", "gather", "slice"}


class Instruction(NamedTuple):
    shape: str
    kind: str
    operands: list[str]
    attributes: str

    def arrays(self):
        """The elements and the bytes per element of each output."""
        found = re.findall(r"(pred|[a-z]+\d+)\[([\d,]*)\]", self.shape)
        return [
            (math.prod(map(int, re.findall(r"\d+", sizes))), int(re.sub(r"\D", "", kind) or 8) / 8)
            for kind, sizes in found
        ]

    def bytes(self):
        return sum(count * width for count, width in self.arrays())

    def elements(self):
        return max((count for count, _ in self.arrays()), default=0)

    def callee(self, role):
        return re.search(rf"{role}=%([^\s,]+)", self.attributes)[1]


class Program:
    """`totals` counts a loop of known length by its trips, and an open loop once. It may leave out all but loops."""

    def __init__(self, text, loops_only=False):
        self._bodies, body = {}, {}
        for line in text.splitlines():
            if header := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
                body = self._bodies["entry" if header[1] else header[2]] = {}
            elif match := _LINE.match(line):
                body[match[1]] = Instruction(match[2], match[3], re.findall(r"%([^\s,]+)", match[4]), match[5])
        if loops_only:
            self._bodies["entry"] = {name: one for name, one in self._bodies["entry"].items() if one.kind == "while"}
        self.totals = self._walk("entry")

    def _walk(self, name):
        totals, body = collections.Counter(), self._bodies[name]
        for one in body.values():
            if one.kind == "while":
                trips = re.search(r'known_trip_count":\{"n":"(\d+)', one.attributes)
                times = int(trips[1]) if trips else 1
                totals.update({key: times * value for key, value in self._walk(one.callee("body")).items()})
                totals.update({"trips": times} if trips else {"open loops": 1})
            elif one.kind == "call":
                totals.update(self._walk(one.callee("to_apply")))
            elif one.kind in _LAUNCHES:
                moved, busy = self._cost(one, body)
                totals.update(launches=1, bytes=moved, seconds=SECONDS_PER_LAUNCH + max(moved / BYTES_PER_SECOND, busy))
        return totals

    def _cost(self, one, body):
        """The bytes moved, and the seconds of arithmetic."""
        inputs = [body[name] for name in one.operands]
        inner = self._bodies[one.callee("calls")] if one.kind == "fusion" else {}
        kinds = {part.kind for part in inner.values()}
        if "gemm" in one.attributes or "matmul" in one.attributes or "dot" in kinds:
            # For m×k by k×n, the three sizes multiply to (mkn)². That overrates a batch of products.
            dot = next((part for part in inner.values() if part.kind == "dot"), None)
            factors = [*(inner[name] for name in dot.operands), dot] if dot else [*inputs[:2], one]
            products = math.sqrt(math.prod(part.elements() for part in factors))
            return sum(part.bytes() for part in [one, *inputs]), 2 * products / PRODUCT_OPERATIONS_PER_SECOND
        if not inner:
            passes = SORT_PASSES if one.kind == "sort" or "Sort" in one.attributes else 1
            return passes * sum(part.bytes() for part in [one, *inputs]), 0
        moved, parts = one.bytes(), list(inner.values())
        for name, parameter in inner.items():
            if parameter.kind == "parameter":
                users = [part for part in parts if name in part.operands]
                if all(user.kind == "dynamic-update-slice" and user.operands[0] == name for user in users):
                    moved -= parameter.bytes()
                elif all(user.kind in _PARTIAL_READS for user in users):
                    moved += min(sum(user.bytes() for user in users), parameter.bytes())
                else:
                    moved += parameter.bytes()
        counted = [
            inner[p.operands[0]] if p.kind == "reduce" else p
            for p in parts
            if p.kind not in _FREE | {"dynamic-update-slice"}
        ]
        # Two shifts and an or are one instruction, a rotation.
        rotations = [p for p in parts if p.kind == "or" and all("shift" in inner[name].kind for name in p.operands)]
        operations = sum(part.elements() for part in counted) - 2 * sum(part.elements() for part in rotations)
        return max(moved, 0), operations / OPERATIONS_PER_SECOND
