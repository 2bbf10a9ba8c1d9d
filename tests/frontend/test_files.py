"""Spec files as people save them, and finding them."""

import pytest
from spec_files import ROOT, spec_text, write_spec

from codegen.errors import SpecError
from codegen.frontend import find_spec, read_spec

PLAIN = """\
doc: Scales x. \u7e2e\u5c0f
inputs:
  x: float[N]
  w: float[N]
params:
  flip: bool = true
outputs:
  y: float[N]
forward: |
  def f(v):
      return -v if flip else v
  y[i] = f(x[i]) * w[i]
workloads:
  small: {N: 4, flip: false}
  large: {N: 9, flip: false}
"""
MERGED = PLAIN.replace("small: {", "small: &s {").replace("{N: 9, flip: false}", "{<<: *s, N: 9}")
SAVED_AS = {
    "byte order mark": PLAIN.encode("utf-8-sig"),
    "crlf": PLAIN.replace("\n", "\r\n").encode(),
    "cr": PLAIN.replace("\n", "\r").encode(),
    "utf-16": PLAIN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": PLAIN.encode("utf-16-be"),
    "utf-32": PLAIN.encode("utf-32"),
    "document markers": f"%YAML 1.2\n---\n{PLAIN}...\n".encode(),
    "a closing marker": f"{PLAIN}---\n".encode(),
    "no last line break": PLAIN.rstrip().encode(),
    "trailing blanks": PLAIN.replace("\n", " \t\n").encode(),
    "comments": PLAIN.replace("]\n", "]  # gr\u00f6\u00dfe (\n").encode(),
    "quotes": PLAIN.replace("x: float[N]", "\"x\": 'float[N]'").replace("N: 4", 'N: "4"').encode(),
    "anchors": MERGED.replace("x: float[N]", "x: &row float[N]").replace("w: float[N]", "w: *row").encode(),
    "capital bools": PLAIN.replace("false", "FALSE").replace("true", "True").encode(),
    "spacing": PLAIN.replace("float[N]", "float[ N ]").replace(" = ", "=").replace(": bool", ":\tbool").encode(),
    "tabs in a helper": PLAIN.replace("      return", "  \treturn").encode(),
    "empty keys": f"{PLAIN}sizes:\nrequire: []\nbackward: ~\ntests: {{}}\nuse: null\n".encode(),
}


def meaning(path):
    spec = read_spec(path)
    return spec.name, spec.doc, spec.params, spec.workloads, spec.op({}).inputs, spec.op({}).definitions


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_means_the_same_however_it_is_saved(tmp_path, way):
    (tmp_path / "my specs").mkdir()
    plain, saved = tmp_path / "scale.yaml", tmp_path / "my specs" / "scale.yml"
    plain.write_bytes(PLAIN.encode())
    saved.write_bytes(SAVED_AS[way])
    assert meaning(saved) == meaning(plain)


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        (b"", 1, "empty"),
        (f"```yaml\n{PLAIN}```\n".encode(), 1, "Markdown fence"),
        (PLAIN.replace("  x: ", "  x:\u00a0").encode(), 3, "U+00A0"),
        (PLAIN.replace("  w:", "\tw:").encode(), 4, "indent with spaces"),
        (PLAIN.replace("  y[i]", "\ty[i]").encode(), 12, "indent with spaces"),
        (PLAIN.replace("  w:", "\u00a0\u00a0w:").encode(), 4, "U+00A0"),
        (PLAIN.replace("forward: |", "forward: >").encode(), 10, "forward: |"),
        (b"inputs: {x: 'float[]'}\noutputs: {y: 'float[]'}\nforward:\n  t = x\n  y = t\n", 4, "forward: |"),
        (PLAIN.replace("Scales x.", "Scales: x").encode(), 1, "needs quotes"),
        (PLAIN.replace("  y: float", "  y:float").encode(), 8, "a colon and a space"),
        (PLAIN.replace("outputs:\n  y: float[N]\n", "").encode(), 1, "no `outputs`"),
        (f"{PLAIN}---\n{PLAIN}".encode(), 17, "second YAML document"),
        (b"doc: ok\n# gr\xf6\xdfe\n", 2, "save it as UTF-8"),
        (b"doc: a\x1bb\n", 1, "U+001B"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_ambiguous_file_is_refused_with_its_fix(tmp_path, content, line, words):
    (tmp_path / "op.yaml").write_bytes(content)
    with pytest.raises(SpecError) as caught:
        read_spec(tmp_path / "op.yaml")
    assert words in str(caught.value)
    assert caught.value.where.line == line


@pytest.mark.parametrize(("name", "better"), [("my-op", "my_op"), ("2d", "op_2d"), ("import", "op_import")])
def test_the_file_name_must_be_able_to_name_a_function(tmp_path, name, better):
    with pytest.raises(SpecError, match=f"rename it to {better}.yaml"):
        read_spec(write_spec(tmp_path, name=name))


def test_a_file_that_cannot_be_read(tmp_path):
    with pytest.raises(SpecError, match="No such file"):
        read_spec(tmp_path / "absent.yaml")
    with pytest.raises(SpecError, match="is not a file"):
        read_spec(tmp_path)


def test_finding_a_spec(tmp_path):
    path = write_spec(tmp_path, name="mine")
    assert find_spec(str(path)) == path
    assert find_spec("softmax") == (ROOT / "specs/softmax.yaml").resolve()
    with pytest.raises(SpecError, match="did you mean `softmax`"):
        find_spec("softmx")
    with pytest.raises(SpecError, match=r"did you mean `mine\.yaml`"):
        find_spec(tmp_path / "mine.yml")


def test_the_fingerprint_follows_the_ops_alone(tmp_path):
    def fingerprint(inner="y[i] = x[i] + 1", **keys):
        (tmp_path / "inner.yaml").write_text(spec_text(inner))
        return read_spec(write_spec(tmp_path, "y = inner(x)", use="[inner]", **keys)).fingerprint

    first = fingerprint()
    assert fingerprint("# Adds.\n\ny[i]=(\n  x[i]+1)") == fingerprint("y[i] = (x[i] + 1)")
    assert fingerprint(doc="New.", tests="a: {N: 1}", draw="x: normal()") == first
    assert len({first, fingerprint("y[i] = x[i] + 2"), fingerprint(backward="[x]"), fingerprint(static="[N]")}) == 4
