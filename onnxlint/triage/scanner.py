"""One pass over a log, which keeps a bounded record of what it holds.

Large logs repeat a few lines with other numbers in them. So each block is first boiled down to its
distinct lines without digits, and only phrases that occur there are looked for in the block.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from onnxlint.triage.catalog import Catalog, Message
from onnxlint.triage.reading import Block
from onnxlint.triage.verdicts import Verdict, VerdictTable

_DIGITS = b"0123456789"
_ALARMS = (
    "error", "fail", "fatal", "exception", "traceback", "abort", "assert", "segmentation fault",
    "core dumped", "killed", "could not", "cannot", "unable to", "no such file", "not found",
)  # fmt: skip
_ALARM = re.compile("|".join(_ALARMS), re.IGNORECASE)
_ALL_CLEAR = re.compile(
    r"\b(0|no|without) (error|fail)\w*|(error|fail)\w* ?[:=] ?(0|enabled)\b", re.I
)
_MOST_ALARMS = 8
_MOST_FALSE_ALARMS = 10_000
_MOST_EXAMPLES = 1000
_MOST_READ_CLOSELY = 10_000
"""After so many lines with one phrase, the rest are only counted."""
_REACH = 2000


@dataclass(frozen=True)
class Line:
    number: int
    text: str


@dataclass
class Sighting:
    """Every line that matched one message."""

    name: str
    message: Message
    first: Line
    last_number: int
    count: int = 0
    examples: dict[str, None] = field(default_factory=dict)
    nodes: dict[str, None] = field(default_factory=dict)
    ops: dict[str, None] = field(default_factory=dict)


class Findings:
    """What a log holds of one toolchain's phrases."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.sightings: dict[str, Sighting] = {}
        self.values: dict[str, str] = {}
        self.table = VerdictTable(catalog.verdicts) if catalog.verdicts else None
        self._readings = list(catalog.readings())

    def read(self, line: Line) -> Sighting | None:
        for key, reading in self._readings:
            if reading.match in line.text and (match := re.search(reading.value, line.text)):
                self.values[key] = match[1]
        if self.table and (verdict := self.table.read(line.number, line.text)):
            return self.record_refusal(line, verdict)
        if (name := self.classify(line.text)) is None:
            return None
        found = (m for regex in self.catalog.names if (m := re.search(regex, line.text)))
        parts = {key: text for m in found for key, text in m.groupdict().items() if text}
        return self._record(name, line, parts.get("node"), parts.get("op"))

    def record_refusal(self, line: Line, verdict: Verdict) -> Sighting:
        assert self.catalog.verdicts is not None
        name = self.classify(verdict.reason) or self.catalog.verdicts.otherwise
        return self._record(name, line, verdict.node, verdict.op)

    def classify(self, text: str) -> str | None:
        for name, message in self.catalog.messages.items():
            for phrase in message.match:
                if phrase in text and _fits(message, phrase, text):
                    return name
        return None

    def _record(self, name: str, line: Line, node: str | None, op: str | None) -> Sighting:
        if name not in self.sightings:
            self.sightings[name] = Sighting(name, self.catalog.messages[name], line, line.number)
        sighting = self.sightings[name]
        sighting.count += 1
        sighting.last_number = line.number
        for kept, item in (
            (sighting.nodes, node),
            (sighting.ops, op),
            (sighting.examples, None if node else line.text),
        ):
            if item and len(kept) < _MOST_EXAMPLES:
                kept[item.strip()] = None
        return sighting


def _fits(message: Message, phrase: str, text: str) -> bool:
    # A code such as E10016 may also be part of an address.
    if phrase[-1].isdigit() and not re.search(rf"(?<![^\W_]){re.escape(phrase)}(?![^\W_])", text):
        return False
    if message.alarming and not is_alarming(text):
        return False
    return message.line is None or re.search(message.line, text) is not None


def is_alarming(text: str) -> bool:
    return _ALARM.search(_ALL_CLEAR.sub("", text)) is not None


class Scanner:
    def __init__(self, catalogs: Mapping[str, Catalog]) -> None:
        self.findings = {name: Findings(catalog) for name, catalog in catalogs.items()}
        self.markers: set[str] = set()
        """The phrases seen, of those that count wherever they are."""
        self.alarms: list[Line] = []
        """The first error-like lines that no message explains."""
        self.last_number = 0
        self._false_alarms = 0
        self._unseen: set[str] = set()
        self._reads: dict[str, int] = {}
        self._tallies: dict[str, Sighting] = {}
        for catalog in catalogs.values():
            self._unseen.update(catalog.signs)
            phrases = [reading.match for _, reading in catalog.readings()]
            for message in catalog.messages.values():
                self._unseen.update(message.needs, message.unless)
                phrases += message.match
            self._reads.update(dict.fromkeys(phrases, 0))

    def scan(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            text = block.text
            gist = b"\n".join(set(text.translate(None, _DIGITS).split(b"\n")))

            def holds(phrase: str, text: bytes = text, gist: bytes = gist) -> bool:
                return phrase.encode().translate(None, _DIGITS) in gist and phrase.encode() in text

            self.markers.update(filter(holds, self._unseen))
            self._unseen -= self.markers
            phrases = list(filter(holds, self._reads))
            tabled = [f.table.phrases(block, holds) for f in self.findings.values() if f.table]
            explained = self._read_lines(block, phrases, [p for some in tabled for p in some])
            self._collect_alarms(block, gist.lower(), explained)
            if content := text.rstrip():
                self.last_number = block.first_line + content.count(b"\n")

    def is_last(self, number: int) -> bool:
        return number == self.last_number

    def _read_lines(self, block: Block, phrases: list[str], tabled: list[str]) -> set[int]:
        worn = [p for p in phrases if self._reads[p] > _MOST_READ_CLOSELY and p in self._tallies]
        counted: dict[int, tuple[Sighting, int]] = {}
        for phrase in worn:  # Two phrases of one message are often on one line.
            sighting, times = self._tallies[phrase], block.text.count(phrase.encode())
            counted[id(sighting)] = sighting, max(times, counted.get(id(sighting), (0, 0))[1])
            position = block.text.rfind(phrase.encode())
            sighting.last_number = block.first_line + block.text.count(b"\n", 0, position)
        totals = [(sighting, sighting.count + times) for sighting, times in counted.values()]
        fresh, explained = [phrase for phrase in phrases if phrase not in worn], set[int]()
        for line in _lines_with(block, block.text, [*fresh, *tabled]):
            for findings in self.findings.values():
                if seen := findings.read(line):
                    explained.add(line.number)
                    for phrase in seen.message.match:
                        if phrase in line.text:
                            self._reads[phrase] += 1
                            self._tallies[phrase] = seen
        for sighting, total in totals:
            sighting.count = max(sighting.count, total)
        return explained

    def _collect_alarms(self, block: Block, gist: bytes, explained: set[int]) -> None:
        if len(self.alarms) >= _MOST_ALARMS:
            return
        words = [word for word in _ALARMS if word.encode() in gist]
        if self._false_alarms > _MOST_FALSE_ALARMS:  # Every line says "errors: 0", or the like.
            words = [word for word in words if word not in ("error", "fail")]
        for line in _lines_with(block, block.text.lower(), words) if words else ():
            if line.number in explained or not is_alarming(line.text):
                self._false_alarms += 1
            elif all(line.text != other.text for other in self.alarms):
                self.alarms.append(line)
            else:
                self._false_alarms += 1
            if len(self.alarms) >= _MOST_ALARMS:
                return


def _lines_with(block: Block, haystack: bytes, phrases: Iterable[str]) -> Iterator[Line]:
    """In order. Of a very long line, only the surroundings of each phrase."""
    spans: set[tuple[int, int]] = set()
    for phrase in phrases:
        needle, end = phrase.encode(), 0
        while (position := haystack.find(needle, end)) >= 0:
            floor, ceiling = max(position - _REACH, 0), position + len(needle) + _REACH
            start = haystack.rfind(b"\n", floor, position) + 1 or floor
            end = haystack.find(b"\n", position, ceiling) + 1 or ceiling
            spans.add((start, end))
    number, counted = block.first_line, 0
    for start, end in sorted(spans):
        number += haystack.count(b"\n", counted, start)
        counted = start
        yield Line(number, block.text[start:end].decode(errors="ignore").strip())
