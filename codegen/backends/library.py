"""A file of helpers from which generated code takes only what it uses."""

import re

_BETWEEN_DEFINITIONS = re.compile(r"\n\s*\n(?=\S)")
_COMMENTS = {"//": re.compile(r"// .*"), "#": re.compile(r'(?:^|\s)# .*|""".*?"""', re.MULTILINE)}
_DEFINED = re.compile(
    r"^(?:template <.*> )?"
    r"(?:(?:struct|class|enum(?: class)?|using) (?:alignas\(.*\) )?(\w+)"  # a type
    r"|#define (\w+)"
    r"|var<workgroup> (\w+)"  # shared memory in WGSL
    r"|(?!template\b)\w[^(=\[\n]*?\b(\w+) ?[(=\[])",  # a function or a constant
    re.MULTILINE,
)


class Library:
    """Top-level definitions in Python, C++ or WGSL, with blank lines between them, each after those that it uses."""

    def __init__(self, text: str, separator: str = "\n\n", comment: str = "//") -> None:
        blocks = _BETWEEN_DEFINITIONS.split(text.strip())
        self._blocks = [({"".join(names) for names in _DEFINED.findall(block)}, block) for block in blocks]
        self._separator, self._comment = separator, _COMMENTS[comment]
        self.names = frozenset(name for names, _ in self._blocks for name in names)

    def needed_by(self, code: str) -> str:
        """The definitions that the code uses, directly or through other definitions."""
        words, kept = self._words(code), []
        for names, block in reversed(self._blocks):
            if names & words:
                words |= self._words(block)
                kept.append(block)
        return self._separator.join(reversed(kept))

    def _words(self, code: str) -> set[str]:
        return set(re.findall(r"(?<![.\w])\w+", self._comment.sub("", code)))
