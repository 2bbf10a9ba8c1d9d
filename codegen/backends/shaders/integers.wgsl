// Rounds down, as Python does, and gives 0 for a zero divisor.
fn floor_divide(a: i32, b: i32) -> i32 {
  if (b == 0) { return 0; }
  let q: i32 = a / b;
  return q - i32(q * b != a && (a ^ b) < 0);
}

fn floor_modulo(a: i32, b: i32) -> i32 { return select(a - floor_divide(a, b) * b, 0, b == 0); }

fn shift_left(a: i32, count: i32) -> i32 { return a << (u32(count) & 31u); }

fn shift_right(a: i32, count: i32) -> i32 { return a >> (u32(count) & 31u); }

// A 64-bit integer is a pair of words, the low one first.
fn pair(low: i32, high: i32) -> vec2u { return vec2u(u32(low), u32(high)); }

// A 64-bit integer is a pair of words, the low one first.
fn widen(a: i32) -> vec2u { return vec2u(u32(a), u32(a >> 31)); }

fn narrow(a: vec2u) -> i32 { return i32(a.x); }

fn wide_add(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x)); }

fn wide_sub(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }

fn wide_neg(a: vec2u) -> vec2u { return wide_sub(vec2u(0u), a); }

fn wide_abs(a: vec2u) -> vec2u { return select(a, wide_neg(a), i32(a.y) < 0); }

// The high word of a * b.
fn high_product(a: u32, b: u32) -> u32 {
  let lower: u32 = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
  let upper: u32 = (a & 0xffffu) * (b >> 16u) + (lower & 0xffffu);
  return (a >> 16u) * (b >> 16u) + (lower >> 16u) + (upper >> 16u);
}

fn wide_mul(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x * b.x, high_product(a.x, b.x) + a.x * b.y + a.y * b.x); }

fn wide_eq(a: vec2u, b: vec2u) -> bool { return a.x == b.x && a.y == b.y; }

fn wide_ne(a: vec2u, b: vec2u) -> bool { return !wide_eq(a, b); }

fn wide_lt(a: vec2u, b: vec2u) -> bool { return i32(a.y) < i32(b.y) || (a.y == b.y && a.x < b.x); }

fn wide_gt(a: vec2u, b: vec2u) -> bool { return wide_lt(b, a); }

fn wide_le(a: vec2u, b: vec2u) -> bool { return !wide_lt(b, a); }

fn wide_ge(a: vec2u, b: vec2u) -> bool { return !wide_lt(a, b); }

fn wide_min(a: vec2u, b: vec2u) -> vec2u { return select(b, a, wide_lt(a, b)); }

fn wide_max(a: vec2u, b: vec2u) -> vec2u { return select(a, b, wide_lt(a, b)); }

// To the right, by 0 to 63 bits.
fn wide_shift(a: vec2u, bits: vec2u) -> vec2u {
  let n: u32 = bits.x & 31u;
  let high: i32 = i32(a.y) >> n;
  return select(vec2u((a.x >> n) | ((a.y << 1u) << (31u - n)), u32(high)), widen(high), bits.x >= 32u);
}

// By 0 to 63 bits.
fn wide_shift_left(a: vec2u, bits: vec2u) -> vec2u {
  let n: u32 = bits.x & 31u;
  return select(vec2u(a.x << n, (a.y << n) | ((a.x >> 1u) >> (31u - n))), vec2u(0u, a.x << n), bits.x >= 32u);
}

// Of numbers without a sign. Long division takes over only where one word does not hold them.
fn unsigned_quotient(a: vec2u, b: vec2u) -> vec2u {
  if ((a.y | b.y) == 0u) { return vec2u(a.x / b.x, 0u); }
  var q: vec2u = a;
  var rest: vec2u = vec2u(0u);
  for (var bit: i32 = args.zero; bit < 64; bit++) {
    rest = vec2u((rest.x << 1u) | (q.y >> 31u), (rest.y << 1u) | (rest.x >> 31u));
    let fits: bool = b.y < rest.y || (b.y == rest.y && b.x <= rest.x);
    rest = select(rest, wide_sub(rest, b), fits);
    q = vec2u((q.x << 1u) | u32(fits), (q.y << 1u) | (q.x >> 31u));
  }
  return q;
}

// Rounds down, as Python does, and gives 0 for a zero divisor.
fn wide_floordiv(a: vec2u, b: vec2u) -> vec2u {
  if ((b.x | b.y) == 0u) { return b; }
  let q: vec2u = unsigned_quotient(wide_abs(a), wide_abs(b));
  if (i32(a.y ^ b.y) >= 0) { return q; }
  return select(~q, wide_neg(q), wide_eq(wide_mul(q, wide_abs(b)), wide_abs(a)));
}

fn wide_mod(a: vec2u, b: vec2u) -> vec2u {
  return select(wide_sub(a, wide_mul(wide_floordiv(a, b), b)), b, (b.x | b.y) == 0u);
}

fn wide_float(a: vec2u) -> f32 {
  let size: vec2u = wide_abs(a);
  let x: f32 = f32(size.y) * 4294967296.0 + f32(size.x);
  return select(x, -x, i32(a.y) < 0);
}

// Philox 4x32 with 10 rounds.
fn philox(seed: vec2u, high: vec2u, low: vec2u) -> vec4u {
  var w: vec4u = vec4u(low, high);
  var key: vec2u = seed;
  for (var turn: i32 = 0; turn < 10; turn++) {
    w = vec4u(high_product(0xcd9e8d57u, w.z) ^ w.y ^ key.x, 0xcd9e8d57u * w.z,
              high_product(0xd2511f53u, w.x) ^ w.w ^ key.y, 0xd2511f53u * w.x);
    key += vec2u(0x9e3779b9u, 0xbb67ae85u);
  }
  return w;
}

fn reseed(seed: vec2u, row: vec2u, column: vec2u) -> vec2u { return philox(seed, row, column).xy; }

// Uniform in [0, 1). Four neighbouring columns share one block of words.
fn random_unit(seed: vec2u, row: vec2u, column: vec2u) -> f32 {
  let words: vec4u = philox(seed, row, wide_shift(column, widen(2)));
  return f32(words[column.x & 3u] >> 8u) / 16777216.0;
}

// wgpu computes GLSL's % of signed integers in floats, which is wrong past 2^24 and wherever a division is inexact.
fn remainder_of(a: i32, b: i32) -> i32 { return a - a / b * b; }
