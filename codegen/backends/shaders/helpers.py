"""The helpers that shaders draw on: those of the `.wgsl` files, and those that are made for a type or for a buffer."""

from pathlib import Path
from string import Template

from codegen.backends.library import Library
from codegen.backends.shaders.dialects import WGSL
from codegen.backends.shaders.spellings import COMBINERS
from codegen.schedule.targets import TARGETS
from codegen.schedule.tilings.placement import WARP

_COMBINED = {
    "float32": {"add": "a + b", "mul": "a * b", "max": "maximum(a, b)", "min": "minimum(a, b)"},
    "int32": {"add": "a + b", "mul": "a * b", "max": "max(a, b)", "min": "min(a, b)"},
    "int64": {function: f"wide_{function}(a, b)" for function in COMBINERS},
}

_ACROSS = Template("""\
// Combines x across the threads whose numbers differ only in `bits`. All of them get the same result.
fn $name(x: $type, thread: i32, bits: i32) -> $type {
  var result: $type = x;
  for (var bit: i32 = 1; bit <= bits; bit *= 2) {
    if ((bits & bit) != 0) {
      ${dtype}_parts[thread] = result;
      workgroupBarrier();
      let a: $type = ${dtype}_parts[thread & ~bit];
      let b: $type = ${dtype}_parts[thread | bit];
      result = $combined;
      workgroupBarrier();
    }
  }
  return result;
}""")

# A function cannot take a pointer to storage, so each buffer of words gets its own.
# Floats are added by exchanges alone, since wgpu 0.33 aborts on a compare-and-swap that came from GLSL.
_ATOMIC_ADDS = {
    "float32": Template("""\
// Takes the total out, and puts it back with x. Whatever another thread left there meanwhile is added in turn.
fn $name(at: i32, x: f32) {
  var rest: u32 = bitcast<u32>(x);
  while (rest != 0u) {
    let total: f32 = bitcast<f32>(atomicExchange(&$buffer[at], 0u)) + bitcast<f32>(rest);
    rest = atomicExchange(&$buffer[at], bitcast<u32>(total));
  }
}"""),
    "int64": Template("""\
fn $name(at: i32, x: vec2u) {
  let low: u32 = atomicAdd(&$buffer[2 * at], x.x);
  let high: u32 = x.y + u32(low + x.x < low);
  if (high != 0u) { atomicAdd(&$buffer[2 * at + 1], high); }
}"""),
}


def atomic_add(name: str, buffer: str, dtype: str) -> str:
    return _ATOMIC_ADDS[dtype].substitute(name=name, buffer=buffer)


def across_threads(function: str, dtype: str) -> str:
    return f"{dtype}_{COMBINERS[function]}_across"


def _definitions() -> list[str]:
    found = [(Path(__file__).parent / name).read_text() for name in ("integers.wgsl", "floats.wgsl")]
    for dtype, functions in _COMBINED.items():
        kind = WGSL.types[dtype]
        found.append(f"var<workgroup> {dtype}_parts: array<{kind}, {TARGETS['wgsl'].most_warps * WARP}>;")
        for function, combined in functions.items():
            name = across_threads(function, dtype)
            found.append(_ACROSS.substitute(name=name, type=kind, dtype=dtype, combined=combined))
    return found


HELPERS = Library("\n\n".join(_definitions()))
