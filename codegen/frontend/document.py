"""YAML as a tree of text. It is built from the parser's events, so no scalar is converted and no tag is run."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import yaml

from codegen.errors import Location, SpecError
from codegen.frontend.limits import MAX_BYTES, MAX_NESTING, TOO_DEEP, TOO_LARGE
from codegen.frontend.text import Text, quote

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_ONE_PER_LINE = "brackets and commas inside {...} or [...] trip YAML up: write one line per entry"
_INVISIBLE = "[\xa0\u2000-\u200f\u202f\u3000\ufeff]"
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")


@dataclass(frozen=True)
class Node:
    """A scalar, a list or a mapping. A key with no value is an empty one of each."""

    text: Text  # for a list or a mapping it is empty, and gives only the location
    items: tuple[Node, ...] | None = None
    pairs: tuple[tuple[Text, Node], ...] | None = None

    @property
    def is_scalar(self) -> bool:
        return self.items is None and self.pairs is None

    @property
    def is_empty(self) -> bool:
        return not (self.items or self.pairs) and self.text.value.strip() in ("", "~", "null")

    def scalar(self, what: str) -> Text:
        if not self.is_scalar:
            found = "a list" if self.pairs is None else "`key: value` entries"
            raise self.text.error(f"expected {what}, but found {found}")
        return self.text

    def scalars(self, what: str) -> list[Text]:
        """A list, where a lone value stands for a list of one."""
        if self.is_empty:
            return []
        return [item.scalar(what) for item in self.items or (self,)]

    def entries(self, what: str) -> tuple[tuple[Text, Node], ...]:
        if self.pairs is None and not self.is_empty:
            hint = "leave out the dashes" if self.items else "a colon and a space follow each key"
            raise self.text.error(f"expected {what}, as `key: value` entries", hint)
        return self.pairs or ()

    def fields(self, keys: Collection[str], what: str) -> dict[str, Node]:
        """The entries of a mapping whose keys are fixed. Those left out are empty."""
        given = {key.one_of(keys, f"a key of {what}"): node for key, node in self.entries(what)}
        empty = Node(replace(self.text, value=""))
        return {key: given[key] if key in given and not given[key].is_empty else empty for key in keys}


def parse_document(file: Text) -> Node:
    for number, line in enumerate(file.file_lines):
        if found := _UNPRINTABLE.search(line):
            where = replace(file.at(number, found.start()), text=_UNPRINTABLE.sub("?", line))
            raise SpecError(f"the file holds the control character U+{ord(found[0]):04X}", where, "remove it")
    try:
        return _Builder(file).document()
    except yaml.MarkedYAMLError as error:
        raise _explain(file, error) from None
    except (yaml.YAMLError, ValueError) as error:
        raise file.error(f"this is not valid YAML: {error}") from None


def _explain(file: Text, error: yaml.MarkedYAMLError) -> SpecError:
    mark = error.problem_mark
    where = file.at(mark.line, mark.column) if mark else file.at()
    line, context = file.file_lines[where.line - 1], error.context or ""
    for number, earlier in enumerate(file.file_lines[: where.line]):
        if earlier.startswith("```"):
            return SpecError("this Markdown fence is not YAML", file.at(number), "remove it, and the one at the end")
        if found := re.match(rf" *(\w+:)?({_INVISIBLE})", earlier):
            return _invisible(found[2], file.at(number, found.start(2)))
    if re.match(r" *\t", line):
        return SpecError("this line is indented with a tab, which YAML does not allow", where, "indent with spaces")
    if "nesting" in (error.problem or ""):  # libyaml's own limit, which its look-ahead reaches before ours
        return SpecError(TOO_DEEP, where)
    if "flow" in context:
        hint = _ONE_PER_LINE
    elif "mapping values" in (error.problem or ""):
        hint = "check the indentation; a value that holds `: ` needs quotes, and a formula goes under `forward: |`"
    else:
        hint = "check the indentation, and that a colon and a space follow each key"
    return SpecError(f"this is not valid YAML: {error.problem}", where, hint)


def _invisible(character: str, where: Location) -> SpecError:
    return SpecError(f"YAML does not take the character U+{ord(character):04X} for a space", where, "type a plain one")


class _Builder:
    def __init__(self, file: Text) -> None:
        self.file = file
        self.events: Iterator[Any] = yaml.parse(file.value, _LOADER)
        self.anchors: dict[str, tuple[Node, int]] = {}
        self.size = 0  # characters so far, with each alias written out

    def document(self) -> Node:
        starts = (event for event in self.events if isinstance(event, yaml.DocumentStartEvent))
        roots = (self.node(next(self.events), 0, False) for _ in starts)
        filled = (root for root in roots if not root.is_empty)
        root = next(filled, None)
        if root is None:
            raise self.file.error("the file is empty", "a spec needs `inputs`, `outputs` and `forward`")
        if extra := next(filled, None):
            raise extra.text.error("the file holds a second YAML document", "put each op in a file of its own")
        return root

    def node(self, event: Any, depth: int, in_flow: bool) -> Node:
        place = replace(self.file, value="", line=event.start_mark.line, column=event.start_mark.column)
        before = self.size
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                hint = f"YAML reads `*` as an alias; for the group, write `{event.anchor}`"
                raise place.error(f"no anchor `&{event.anchor}` comes before this alias", hint)
            node, size = self.anchors[event.anchor]
            self.grow(size, place)
            return node
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise place.error("a spec takes no YAML tags", "remove it, or put the value in quotes")
        if depth > MAX_NESTING:
            raise place.error(TOO_DEEP)
        self.grow(1 + len(getattr(event, "value", "")), place)
        if isinstance(event, yaml.ScalarEvent):
            node = Node(self.scalar(event, place, in_flow))
        else:
            children = []
            while not isinstance(child := next(self.events), yaml.CollectionEndEvent):
                children.append(self.node(child, depth + 1, bool(event.flow_style)))
            is_list = isinstance(event, yaml.SequenceStartEvent)
            node = Node(place, items=tuple(children)) if is_list else Node(place, pairs=_pair_up(children))
        if event.anchor:
            self.anchors[event.anchor] = node, self.size - before
        return node

    def grow(self, size: int, place: Text) -> None:
        self.size += size
        if self.size > MAX_BYTES:
            raise place.error(f"{TOO_LARGE} once its aliases are written out")

    def scalar(self, event: Any, place: Text, in_flow: bool) -> Text:
        value: str = event.value
        if event.style in ("|", ">"):
            body = place.file_lines[place.line + 1 : event.end_mark.line + 1]
            indent = next((len(line) - len(line.lstrip(" ")) for line in body if line.strip()), 0)
            return replace(place, value=value, line=place.line + 1, column=indent, folded=event.style == ">")
        if in_flow and not event.style and value.count("(") != value.count(")"):
            raise place.error(f"YAML ends this value at a comma, which leaves {quote(value)}", _ONE_PER_LINE)
        folded = event.end_mark.line > place.line and not event.style
        return replace(place, value=value, column=place.column + bool(event.style), folded=folded)


def _pair_up(children: list[Node]) -> tuple[tuple[Text, Node], ...]:
    own: dict[str, tuple[Text, Node]] = {}
    merged: dict[str, tuple[Text, Node]] = {}
    for key_node, value in zip(children[::2], children[1::2], strict=True):
        key = key_node.scalar("a key")
        if found := re.search(_INVISIBLE, key.value):
            raise _invisible(found[0], key.at(0, found.start()))
        if key.value == "<<":
            for source in value.items or (value,):
                for pair in source.entries("an alias to merge"):
                    merged.setdefault(pair[0].value, pair)
        elif key.value in own:
            first = own[key.value][0]
            raise key.error(f"the key {quote(key.value)} is repeated", f"it is also on line {first.line + 1}")
        else:
            own[key.value] = key, value
    return tuple((merged | own).values())
