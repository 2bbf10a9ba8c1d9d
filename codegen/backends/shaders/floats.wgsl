// The compiler cannot know that args.zero is 0, so it can neither fold this value nor merge it into other arithmetic.
fn opaque(bits: u32) -> f32 { return bitcast<f32>(bits | u32(args.zero)); }

fn infinity() -> f32 { return opaque(0x7f800000u); }

fn not_a_number() -> f32 { return opaque(0x7fc00000u); }

// By the bits, since a compiler may take x == x for granted.
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }

fn is_finite(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) < 0x7f800000u; }

fn has_sign(x: f32) -> bool { return bitcast<u32>(x) >= 0x80000000u; }

// Negates x if `like` has a sign.
fn with_sign(x: f32, like: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ (bitcast<u32>(like) & 0x80000000u)); }

// Unlike max, it keeps NaN.
fn maximum(a: f32, b: f32) -> f32 { return select(b, a, is_nan(a) || (a > b && !is_nan(b))); }

// Unlike min, it keeps NaN.
fn minimum(a: f32, b: f32) -> f32 { return select(b, a, is_nan(a) || (a < b && !is_nan(b))); }

fn to_float32(x: f32) -> f32 { return opaque(bitcast<u32>(x)); }

// Never fused with an addition, so that every kernel gets the same bits to compare.
fn exact_product(a: f32, b: f32) -> f32 { return to_float32(a * b); }

// Division may be off by 2.5 units in the last place, but a whole quotient has to be exact.
fn ratio(a: f32, b: f32) -> f32 {
  let whole: f32 = round(a / b);
  return select(a / b, whole, whole * b == a && abs(a) < 16777216.0);
}

// Rounds to even, dropping the fraction's last bits.
fn without_bits(x: f32, count: u32) -> f32 {
  let bits: u32 = bitcast<u32>(x);
  let rounded: u32 = (bits + (1u << (count - 1u)) - 1u + ((bits >> count) & 1u)) >> count;
  return select(bitcast<f32>(rounded << count), x, is_nan(x));
}

fn to_bfloat16(x: f32) -> f32 { return without_bits(x, 16u); }

fn to_float16(x: f32) -> f32 {
  if (abs(x) >= 65520.0) { return with_sign(infinity(), x); }
  return select(without_bits(x, 13u), round(x * 16777216.0) / 16777216.0, abs(x) < 6.1035156e-5);
}

fn to_float8_e4m3fn(x: f32) -> f32 {
  let inside: f32 = minimum(maximum(x, -448.0), 448.0);
  return select(without_bits(inside, 20u), round(x * 512.0) / 512.0, abs(x) < 0.015625);
}

fn to_float8_e5m2(x: f32) -> f32 {
  let inside: f32 = select(x, minimum(maximum(x, -57344.0), 57344.0), is_finite(x));
  return select(without_bits(inside, 21u), round(x * 65536.0) / 65536.0, abs(x) < 6.1035156e-5);
}

// Saturates, and makes NaN 0.
fn to_integer(x: f32) -> vec2u {
  if (is_nan(x)) { return vec2u(0u); }
  if (abs(x) >= 9.223372e18) { return select(vec2u(0xffffffffu, 0x7fffffffu), vec2u(0u, 0x80000000u), x < 0.0); }
  let high: f32 = floor(abs(x) / 4294967296.0);
  let size: vec2u = vec2u(u32(abs(x) - high * 4294967296.0), u32(high));
  return select(size, wide_neg(size), x < 0.0);
}

// What is left of a when b is taken from it as often as it fits. Every step is exact, which the operator % is not.
fn float_rest(a: f32, b: f32) -> f32 {
  if (!is_finite(a) || is_nan(b) || b == 0.0) { return not_a_number(); }
  var rest: f32 = abs(a);
  var part: f32 = abs(b);
  var doublings: i32 = 0;
  for (; doublings < 280 && part * 2.0 <= rest; doublings++) { part *= 2.0; }
  for (; doublings >= 0; doublings--) {
    rest = select(rest, rest - part, part <= rest);
    part *= 0.5;
  }
  return with_sign(rest, a);
}

fn float_modulo(a: f32, b: f32) -> f32 {
  let rest: f32 = float_rest(a, b);
  return select(rest, rest + b, abs(rest) > 0.0 && has_sign(rest) != has_sign(b));
}

fn float_floor_divide(a: f32, b: f32) -> f32 {
  let rest: f32 = float_rest(a, b);
  return select(round((a - rest) / b) - f32(abs(rest) > 0.0 && has_sign(rest) != has_sign(b)), a / b, b == 0.0);
}

// The built-in is accurate enough, but undefined where it overflows.
fn float_exp2(x: f32) -> f32 {
  if (is_nan(x) || x >= 128.0) { return x + infinity(); }
  return select(exp2(x), 0.0, x < -150.0);
}

fn float_exp(x: f32) -> f32 { return float_exp2(x * 1.442695); }

fn float_expm1(x: f32) -> f32 {
  let p: f32 = 8.333334e-3 + x * (1.3888889e-3 + x * (1.984127e-4 + x * 2.4801588e-5));
  return select(float_exp(x) - 1.0, x * (1.0 + x * (0.5 + x * (0.16666667 + x * (0.041666668 + x * p)))), abs(x) < 0.5);
}

fn float_tanh(x: f32) -> f32 {
  let e: f32 = float_expm1(-2.0 * abs(x));
  return with_sign(abs(e) / (2.0 + e), x);
}

// Half of exp(abs(x)), which overflows later than the whole.
fn half_exp(x: f32) -> f32 { return float_exp2(abs(x) * 1.442695 - 1.0); }

fn float_sinh(x: f32) -> f32 {
  let e: f32 = float_expm1(abs(x));
  return with_sign(select(half_exp(x), 0.5 * (e + e / (e + 1.0)), abs(x) < 10.0), x);
}

fn float_cosh(x: f32) -> f32 { return half_exp(x) + 0.5 * float_exp(-abs(x)); }

// The value of log(1 + x) for x in [-0.3, 0.42], by the series of atanh. Near 1, the built-in log has few good digits.
fn log1p_near_zero(x: f32) -> f32 {
  let s: f32 = x / (2.0 + x);
  let z: f32 = s * s;
  return x - s * (x - z * (0.6666667 + z * (0.4 + z * (0.2857143 + z * 0.22222222))));
}

// The logarithm to the base in which 2 has the logarithm `of_two`, and e has `of_e`.
fn logarithm(x: f32, of_two: f32, of_e: f32) -> f32 {
  if (is_nan(x) || x < 0.0) { return not_a_number(); }
  if (x == 0.0) { return -infinity(); }
  let is_tiny: bool = x < 1e-30;
  let bits: u32 = bitcast<u32>(select(x, x * 16777216.0, is_tiny)) + 0x4afb0du;
  let near_one: f32 = bitcast<f32>((bits & 0x7fffffu) + 0x3f3504f3u);
  let exponent: f32 = f32(i32(bits >> 23u) - select(127, 151, is_tiny));
  return select(x, exponent * of_two + log1p_near_zero(to_float32(near_one - 1.0)) * of_e, is_finite(x));
}

fn float_log(x: f32) -> f32 { return logarithm(x, 0.6931472, 1.0); }

fn float_log2(x: f32) -> f32 { return logarithm(x, 1.0, 1.442695); }

fn float_log10(x: f32) -> f32 { return logarithm(x, 0.30103, 0.4342945); }

fn float_log1p(x: f32) -> f32 {
  if (-0.3 < x && x < 0.42) { return log1p_near_zero(x); }
  return float_log(1.0 + x);
}

// The built-in is undefined for a base that is not positive.
fn float_pow(x: f32, p: f32) -> f32 {
  if (p == 0.0 || x == 1.0 || (x == -1.0 && abs(p) == infinity())) { return 1.0; }
  if (x < 0.0 && is_finite(x) && floor(p) < p) { return not_a_number(); }
  let size: f32 = float_exp2(p * float_log2(abs(x)));
  return select(size, with_sign(size, x), p - 2.0 * floor(0.5 * p) == 1.0);
}

// For x >= 0. The polynomial is a fit to erfc(x) * exp(x * x) * (1 + 2 * x).
fn erfc_of_positive(x: f32) -> f32 {
  if (x > 10.1) { return 0.0; }
  let s: f32 = (x - 2.0) / (x + 2.0);
  var p: f32 = -0.00806251 + s * (0.008640138 + s * (0.001320777 + s * (-0.0012379992 - s * 0.0004077202)));
  p = 1.2769784 + s * (-0.092764005 + s * (-0.16603114 + s * (0.16405576 + s * (-0.054207083 + s * p))));
  return float_exp(-x * x) * (p / (1.0 + 2.0 * x));
}

fn float_erf(x: f32) -> f32 {
  let z: f32 = x * x;
  let p: f32 = -0.026853692 + z * (0.005188099 + z * (-0.0008008189 + z * 7.847259e-5));
  if (z < 1.0) { return x * (1.1283791 + z * (-0.37612626 + z * (0.112835824 + z * p))); }
  return with_sign(1.0 - erfc_of_positive(abs(x)), x);
}

fn float_erfc(x: f32) -> f32 {
  if (x < 0.25) { return 1.0 - float_erf(x); }
  return erfc_of_positive(x);
}

// By Newton's method on log(erfc(y)).
fn float_erfinv(x: f32) -> f32 {
  let size: f32 = abs(x);
  if (is_nan(x) || size >= 1.0) { return select(not_a_number(), with_sign(infinity(), x), size == 1.0); }
  let rest: f32 = to_float32(1.0 - size);
  var y: f32 = sqrt(-0.7853982 * float_log1p(-size * size));
  for (var turn: i32 = 0; turn < 4; turn++) {
    let tail: f32 = float_erfc(y);
    let gap: f32 = select(tail - rest, size - float_erf(y), size < 0.5);
    y += float_log1p(gap / rest) * tail * float_exp(y * y) * 0.8862269;
  }
  return with_sign(abs(y), x);
}

// The fraction of abs(x) / (2 pi), to 64 bits, for abs(x) >= 0.5. The table holds the bits of 1 / (2 pi).
fn turns_of(x: f32) -> vec2u {
  var table: array<u32, 7> = array<u32, 7>(
      0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);
  let start: u32 = ((bitcast<u32>(x) >> 23u) & 0xffu) - 118u;
  let word: u32 = start >> 5u;
  let n: u32 = start & 31u;
  let high: u32 = (table[word] << n) | ((table[word + 1u] >> 1u) >> (31u - n));
  let low: u32 = (table[word + 1u] << n) | ((table[word + 2u] >> 1u) >> (31u - n));
  return wide_mul(vec2u((bitcast<u32>(x) & 0x7fffffu) | 0x800000u, 0u), vec2u(low, high));
}

// The sine of abs(x) plus some quarter turns. The built-in promises 11 bits, and those only within half a turn.
fn sine_from(x: f32, quarters: u32) -> f32 {
  if (!is_finite(x)) { return not_a_number(); }
  var quadrant: u32 = 0u;
  var r: f32 = abs(x);
  if (r > 0.785) {
    let turns: vec2u = turns_of(x);
    quadrant = (turns.y + 0x20000000u) >> 30u;
    r = wide_float(vec2u(turns.x, turns.y - (quadrant << 30u))) * 3.4061216e-19;
  }
  quadrant += quarters;
  let z: f32 = r * r;
  let sine: f32 = r + r * z * (-0.16666667 + z * (8.333334e-3 + z * (-1.984127e-4 + z * 2.7557319e-6)));
  let cosine: f32 = 1.0 + z * (-0.5 + z * (0.041666668 + z * (-1.3888889e-3 + z * 2.4801588e-5)));
  let y: f32 = select(sine, cosine, (quadrant & 1u) != 0u);
  return select(y, -y, (quadrant & 2u) != 0u);
}

fn float_sin(x: f32) -> f32 { return with_sign(sine_from(x, 0u), x); }

fn float_cos(x: f32) -> f32 { return sine_from(x, 1u); }

fn float_tan(x: f32) -> f32 { return float_sin(x) / float_cos(x); }

// The polynomial is a fit to atan(t) / t for t in [0, 1]. The built-in promises 11 bits.
fn float_atan2(y: f32, x: f32) -> f32 {
  if (is_nan(x) || is_nan(y)) { return not_a_number(); }
  let low: f32 = select(abs(x), abs(y), abs(y) < abs(x));
  let high: f32 = select(abs(y), abs(x), abs(y) < abs(x));
  let t: f32 = select(low / high, f32(high > 0.0), low == high);
  let z: f32 = t * t;
  let p: f32 = 0.10622653 + z * (-0.07465779 + z * (0.042241037 + z * (-0.015793836 + z * 0.0027817078)));
  var angle: f32 = t + t * z * (-0.33333045 + z * (0.19992018 + z * (-0.1419892 + z * p)));
  angle = select(angle, 1.5707964 - angle, abs(x) < abs(y));
  return with_sign(select(angle, 3.1415927 - angle, has_sign(x)), y);
}

fn float_atan(x: f32) -> f32 { return float_atan2(x, 1.0); }

// The value of sqrt(1 - x * x).
fn other_leg(x: f32) -> f32 { return select(not_a_number(), sqrt((1.0 - x) * (1.0 + x)), abs(x) <= 1.0); }

fn float_asin(x: f32) -> f32 { return float_atan2(x, other_leg(x)); }

fn float_acos(x: f32) -> f32 { return float_atan2(other_leg(x), x); }
