"""Reads a kernel's PTX into blocks of instructions, and works out how values flow between them."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

JUMPS = ("bra", "ret")
_WORD_SIZE = 4  # bytes
_WITHOUT_RESULT = {"st", "stmatrix", "bar", "barrier", "cp", "red", *JUMPS}
_ADDRESS_ARITHMETIC = {"add", "sub", "mad", "mov", "selp", "or", "cvta"}
_REGISTER = re.compile(r"%[a-z]+\d+")
_ENTRY = re.compile(r"\.entry \w+\((?P<parameters>.*?)\).*?^\{(?P<body>.*?)^\}", re.DOTALL | re.MULTILINE)
_STATEMENT = re.compile(r"\s*(?:@(?P<guard>\S+)\s+)?(?P<opcode>\S+)\s*(?P<operands>.*)")
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+")


class Address(NamedTuple):
    base: str  # a register or a parameter
    offset: int


class Parameter(NamedTuple):
    name: str
    kind: str  # such as "u64"


@dataclass
class Instruction:
    """`@%p1 ld.global.b32 %r2, [%rd3+4]` has a guard, the name "ld", two options and two operands."""

    guard: str | None
    name: str
    options: list[str]
    operands: list[str | list[str] | Address]  # a list is a vector
    place: str  # in the Python source
    written: list[str]
    read: list[str]
    last_uses: list[str] = field(default_factory=list)  # the registers that nothing needs after it

    @property
    def space(self):
        """The memory that it touches."""
        return "shared" if any(option.startswith("shared") for option in self.options) else "global"

    def __str__(self):
        return f"{'.'.join([self.name, *self.options])} at {self.place}"


@dataclass
class Block:
    """Instructions with no label between them. Only the last may jump."""

    instructions: list[Instruction] = field(default_factory=list)
    results: set[str] = field(default_factory=set)  # the registers that it writes for later blocks


def _parse_operand(text):
    inside = text[1:-1].replace(" ", "")
    if text.startswith("{"):
        return inside.split(",")
    if text.startswith("["):
        base, _, offset = inside.partition("+")
        return Address(base, int(offset or "0", 0))
    return text


def _parse_instruction(statement, place):
    parts = _STATEMENT.fullmatch(statement)
    name, *options = parts["opcode"].split(".")
    operands = _OPERAND.findall(parts["operands"])
    result_count = 0 if name in _WITHOUT_RESULT else 1
    written = _REGISTER.findall(" ".join(operands[:result_count]))
    read = _REGISTER.findall(" ".join(operands[result_count:]))
    if parts["guard"]:
        read += [parts["guard"].lstrip("!"), *written]  # the threads that skip it keep the old value
    return Instruction(parts["guard"], name, options, [_parse_operand(each) for each in operands], place, written, read)


class Program:
    def __init__(self, ptx):
        entry = _ENTRY.search(ptx)
        declarations = [each.split() for each in entry["parameters"].split(",")]
        self.parameters = [Parameter(name=words[-1], kind=words[1].lstrip(".")) for words in declarations]
        self.blocks = [Block()]
        self.labels = {}  # the index of the block that each begins
        files = {number: Path(name).name for number, name in re.findall(r'\.file\s+(\d+)\s+"(.*?)"', ptx)}
        self._parse_body(entry["body"], files)
        self._find_lifetimes()
        instructions = [each for block in self.blocks for each in block.instructions]
        self.origins = self._trace_pointers(instructions)
        self.written_parameters = self._find_written_parameters(instructions)
        self.narrowest_store = {"global": _WORD_SIZE, "shared": _WORD_SIZE}  # bytes
        for each in instructions:
            if each.name == "st":
                size = int(each.options[-1][1:]) // 8
                self.narrowest_store[each.space] = min(size, self.narrowest_store[each.space])

    def _parse_body(self, body, files):
        place = ""
        for line in re.sub(r"//.*", "", body).splitlines():
            line = line.strip()
            if line.startswith(".loc"):
                _, file, number, *_ = line.split()
                place = f"{files[file]}:{number}"
            elif line.startswith("$L__BB"):
                self.labels[line.removesuffix(":")] = len(self.blocks)
                self.blocks.append(Block())
            elif line.endswith(";") and not line.startswith("."):
                for statement in line.removesuffix(";").split(";"):
                    instruction = _parse_instruction(statement, place)
                    self.blocks[-1].instructions.append(instruction)
                    if instruction.name in JUMPS:
                        self.blocks.append(Block())

    def _find_lifetimes(self):
        """A register holds a value for every thread, so it is dropped as soon as nothing needs it."""
        between_blocks = set()
        for block in self.blocks:
            for instruction in block.instructions:
                between_blocks.update(name for name in instruction.read if name not in block.results)
                block.results.update(instruction.written)
        for block in self.blocks:
            block.results &= between_blocks
            needed = set(block.results)
            for instruction in reversed(block.instructions):
                instruction.last_uses = list({*instruction.read, *instruction.written} - needed)
                needed.update(instruction.last_uses)

    def _trace_pointers(self, instructions):
        """The parameters that each 64-bit register derives from."""
        origins = defaultdict(set, {each.name: {each.name} for each in self.parameters if each.kind == "u64"})
        flows = []
        for each in instructions:
            if each.name == "ld" and "param" in each.options and "64" in each.options[-1]:
                flows.append((each.operands[1].base, each.written[0]))
            elif each.name in _ADDRESS_ARITHMETIC and each.written[0].startswith("%rd"):
                flows.extend((source, each.written[0]) for source in each.read)
        while any(not origins[source] <= origins[target] for source, target in flows):
            for source, target in flows:
                origins[target] |= origins[source]
        return origins

    def _find_written_parameters(self, instructions):
        written = set()
        for each in instructions:
            if each.name in ("st", "atom", "red") and "global" in each.options:
                address = next(operand for operand in each.operands if isinstance(operand, Address))
                written |= self.origins[address.base]
        return written
