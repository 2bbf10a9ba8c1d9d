"""All that differs between WGSL and GLSL."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from codegen.backends.shaders.spellings import SELECT_CALL
from codegen.backends.spelling import Form, call


@dataclass(frozen=True)
class Dialect:
    name: str
    suffix: str  # of a file
    version: str  # the first line, if there has to be one
    types: Mapping[str, str]  # by dtype
    forms: Mapping[str, Form]  # besides those of `spellings.py`
    keywords: frozenset[str]
    reserved_start: str | None  # a pattern for the start of further reserved names, such as `gl_` and `vec4`
    # Templates for `str.format`.
    constant: str
    variable: str
    array: str
    member: str
    uniforms: str
    storage: Mapping[bool, str]  # by whether it is written
    main: str
    thread: str
    program: str
    atomic_storage: str
    rewrites: tuple[tuple[str, str], ...] = ()  # that turn the helpers, which are plain WGSL, into this language

    def translate(self, helpers: str) -> str:
        for pattern, replacement in self.rewrites:
            helpers = re.sub(pattern, replacement, helpers, flags=re.DOTALL)
        return helpers


def _keywords(language: str) -> frozenset[str]:
    """With the built-in names that `main` uses, which a variable would hide."""
    return frozenset((Path(__file__).parent / f"{language}_keywords.txt").read_text().split())


WGSL = Dialect(
    name="wgsl",
    suffix=".wgsl",
    version="",
    types={"float32": "f32", "int32": "i32", "int64": "vec2u", "uint32": "u32", "bool": "bool"},
    forms={
        "select": SELECT_CALL,
        "float": call("f32"),
        "int": call("i32"),
        "rsqrt": call("inverseSqrt"),
        "round": call("round"),
    },
    keywords=_keywords("wgsl"),
    reserved_start=None,
    constant="let {name}: {type}",
    variable="var {name}: {type}",
    array="var {name}: array<{type}, {size}>",
    member="  {name}: {type},",
    uniforms="struct Args {{\n{members}\n}}\n\n@group(0) @binding(0) var<uniform> args: Args;",
    storage={
        False: "@group(0) @binding({binding}) var<storage, read> {name}: array<{type}>;",
        True: "@group(0) @binding({binding}) var<storage, read_write> {name}: array<{type}>;",
    },
    main="@compute @workgroup_size({threads})\n"
    "fn main(@builtin(workgroup_id) workgroup_id: vec3u, @builtin(num_workgroups) num_workgroups: vec3u,\n"
    "        @builtin(local_invocation_index) local_invocation_index: u32) {{",
    thread="i32(local_invocation_index)",
    program="i32(workgroup_id.y * num_workgroups.x + workgroup_id.x)",
    atomic_storage="@group(0) @binding({binding}) var<storage, read_write> {name}: array<atomic<u32>>;",
)

_GLSL_NAMES = {"f32": "float", "i32": "int", "u32": "uint", "vec2u": "uvec2", "vec4u": "uvec4"}
_GLSL_NAMES |= {"workgroupBarrier": "barrier", "round": "roundEven"}

GLSL = Dialect(
    name="glsl",
    suffix=".comp",
    version="#version 450",
    types={dtype: _GLSL_NAMES.get(name, name) for dtype, name in WGSL.types.items()},
    forms={
        "float": call("float"),
        "int": call("int"),
        "rsqrt": call("inversesqrt"),
        "round": call("roundEven"),
        "remainder": call("remainder_of", 2),
    },
    keywords=_keywords("glsl"),
    reserved_start=r"(?i:gl)(_|$)|([bdhiuf]\d*)?(vec|mat)\d|[iu]?(sampler|texture|image|subpass)(\d|[A-Z])",
    constant="const {type} {name}",
    variable="{type} {name}",
    array="{type} {name}[{size}]",
    member="  {type} {name};",
    uniforms="layout(std140, set = 0, binding = 0) uniform Args {{\n{members}\n}} args;",
    storage={
        False: "layout(std430, set = 0, binding = {binding}) readonly buffer Buffer{binding} {{ {type} {name}[]; }};",
        True: "layout(std430, set = 0, binding = {binding}) buffer Buffer{binding} {{ {type} {name}[]; }};",
    },
    main="layout(local_size_x = {threads}) in;\nvoid main() {{",
    thread="int(gl_LocalInvocationIndex)",
    program="int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x)",
    atomic_storage="layout(std430, set = 0, binding = {binding}) buffer Buffer{binding} {{ uint {name}[]; }};",
    rewrites=(
        (r"\A(?=.*\bselect\()", "#define select(no, yes, test) ((test) ? (yes) : (no))\n\n"),
        (r"(atomic\w+\()&", r"\1"),
        (r"bitcast<u32>", "floatBitsToUint"),
        (r"bitcast<f32>", "uintBitsToFloat"),
        (r"array<(\w+), (\d+)>", r"\1[\2]"),
        (r"\bfn (\w+\([^)]*\)) -> (\w+)", r"\2 \1"),
        (r"\bfn ", "void "),
        (r"\b(\w+): ((?:[fiu]32|vec\du|bool)(?:\[\d+\])?)", r"\2 \1"),
        (r"\bvar<workgroup>", "shared"),
        (r"\blet ", "const "),
        (r"\bvar ", ""),
        *((rf"\b{word}\b", name) for word, name in _GLSL_NAMES.items()),
    ),
)

DIALECTS = {dialect.name: dialect for dialect in (WGSL, GLSL)}
