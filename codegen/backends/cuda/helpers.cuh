// Converts for a store: floats round to nearest, and integers saturate.
template <typename To, typename From>
__device__ __forceinline__ To convert(From x) {
  return static_cast<To>(x);
}
template <> __device__ __forceinline__ int convert(long long x) { return x < -2147483648LL ? -2147483648LL : x > 2147483647 ? 2147483647 : x; }
template <> __device__ __forceinline__ short convert(long long x) { return x < -32768 ? -32768 : x > 32767 ? 32767 : x; }
template <> __device__ __forceinline__ signed char convert(long long x) { return x < -128 ? -128 : x > 127 ? 127 : x; }
template <> __device__ __forceinline__ unsigned char convert(long long x) { return x < 0 ? 0 : x > 255 ? 255 : x; }

// A float of one byte, with 4 or 5 bits of exponent. It rounds to even and saturates. Only the latter has infinities.
template <int EXPONENT>
struct Float8 {
  unsigned char bits;

  Float8() = default;
  __device__ __forceinline__ explicit Float8(float x) {
    const unsigned size = __float_as_uint(x) & 0x7fffffff;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
    unsigned short byte;
    if constexpr (EXPONENT == 4) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(byte) : "f"(x));
    else asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(byte) : "f"(x));
#else
    constexpr unsigned dropped = 16 + EXPONENT, bias = EXPONENT == 4 ? 7 : 15, largest = EXPONENT == 4 ? 0x7e : 0x7b;
    const unsigned normal = (size - ((127 - bias) << 23) + (1 << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
    // This sum's last bit is worth the least float8.
    const unsigned small = __float_as_uint(__uint_as_float(size) + float(1 << (dropped + 1 - bias))) & 0xff;
    unsigned byte = size < (128 - bias) << 23 ? small : size > 0x7f800000 ? 0x7f : normal < largest ? normal : largest;
    byte |= __float_as_uint(x) >> 24 & 0x80;
#endif
    bits = byte + (EXPONENT == 5 && size == 0x7f800000);  // the infinity follows the largest number
  }
  // Cut short and made odd, a float cannot land on a tie.
  __device__ __forceinline__ explicit Float8(double x) {
    const float near = x;
    const unsigned odd = (__float_as_uint(near) - (fabs(double(near)) > fabs(x))) | 1;
    bits = Float8(near == x ? near : __uint_as_float(odd)).bits;
  }
  __device__ __forceinline__ operator float() const {
    if (EXPONENT == 5) return __half2float(__ushort_as_half(bits << 8));
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
    unsigned pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<unsigned short>(bits)));
    return __half2float(__ushort_as_half(pair));
#else
    const unsigned size = (bits & 0x7f) << 7;  // its carry marks NaN
    return __half2float(__ushort_as_half((bits & 0x80) << 8 | size | ((size + 0x80) & 0x4000))) * 256;
#endif
  }
};

// Elements that move as one access.
template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

template <int N, typename Register, typename T>
__device__ __forceinline__ void load(Register* to, const T* from, bool inside = true) {
  Pack<T, N> pack = {};
  if (inside) pack = *reinterpret_cast<const Pack<T, N>*>(from);
  #pragma unroll
  for (int i = 0; i < N; ++i) to[i] = static_cast<Register>(pack.at[i]);
}

__device__ __forceinline__ void unpack(unsigned pair, const __nv_bfloat16*, float& low, float& high) {
  low = __int_as_float(pair << 16);
  high = __int_as_float(pair & 0xffff0000u);
}
__device__ __forceinline__ void unpack(unsigned pair, const __half*, float& low, float& high) {
  low = __half2float(__ushort_as_half(pair & 0xffff));
  high = __half2float(__ushort_as_half(pair >> 16));
}

// As whole words: a masked load of 16-bit elements would wait for its data before the next load could start.
template <int N, typename Half>
__device__ __forceinline__ void load_halves(float* to, const Half* from, bool inside = true) {
  if constexpr (N == 1) {
    unsigned word = 0;
    if (inside) word = *reinterpret_cast<const unsigned short*>(from);
    float unused;
    unpack(word, from, to[0], unused);
  } else {
    Pack<unsigned, N / 2> pairs = {};
    if (inside) pairs = *reinterpret_cast<const Pack<unsigned, N / 2>*>(from);
    #pragma unroll
    for (int i = 0; i < N / 2; ++i) unpack(pairs.at[i], from, to[2 * i], to[2 * i + 1]);
  }
}

// Starts the way to the L2 cache.
__device__ __forceinline__ void prefetch(const void* from) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(from)));
#endif
}

template <int N, typename T, typename Register>
__device__ __forceinline__ void store(T* to, const Register* from) {
  Pack<T, N> pack;
  #pragma unroll
  for (int i = 0; i < N; ++i) pack.at[i] = convert<T>(from[i]);
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

__device__ __forceinline__ void add_atomically(float* to, float x) { atomicAdd(to, x); }
__device__ __forceinline__ void add_atomically(double* to, double x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 600  // CUDA 12 without -arch
  unsigned long long *word = reinterpret_cast<unsigned long long*>(to), seen = *word, expected;
  do seen = atomicCAS(word, expected = seen, __double_as_longlong(__longlong_as_double(seen) + x));
  while (seen != expected);
#else
  atomicAdd(to, x);
#endif
}
__device__ __forceinline__ void add_atomically(long long* to, long long x) {
  atomicAdd(reinterpret_cast<unsigned long long*>(to), static_cast<unsigned long long>(x));
}

// Atomics on one address wait for each other. So a program adds the first places of its target in shared memory,
// and passes the totals on when it ends.
template <typename Own, typename T>
struct Tally {
  static constexpr unsigned length = 16384 / sizeof(Own);
  T* target;

  __device__ __forceinline__ static Own& total(unsigned at) {
    __shared__ Own totals[length];
    return totals[at];
  }
  __device__ __forceinline__ Tally(T* target) : target(target) {
    for (unsigned at = threadIdx.x; at < length; at += blockDim.x) total(at) = 0;
    __syncthreads();
  }
  __device__ __forceinline__ void add(long long at, T x) {
    if (static_cast<unsigned long long>(at) >= length) add_atomically(target + at, x);
    else if constexpr (sizeof(Own) == 4) atomicAdd(&total(at), Own(x));
    else add_atomically(&total(at), x);
  }
  __device__ __forceinline__ ~Tally() {
    __syncthreads();
    for (unsigned at = threadIdx.x; at < length; at += blockDim.x) {
      if (total(at) != 0) add_atomically(target + at, T(total(at)));
    }
  }
};

template <typename T> constexpr bool is_half = false;
template <> inline constexpr bool is_half<__half> = true;
template <> inline constexpr bool is_half<__nv_bfloat16> = true;

// A pointer to T. With void, to elements of the dtype.
template <typename T>
struct Data {
  char* data;
  int dtype;
  __device__ __forceinline__ T* get() const { return reinterpret_cast<T*>(data); }
  template <typename U> __device__ __forceinline__ Data<U> as() const { return {data, dtype}; }
  template <typename Offset> __device__ __forceinline__ Data operator+(Offset offset) const {
    return {data + static_cast<long long>(offset) * width(get()), dtype};
  }
  template <typename U> __device__ __forceinline__ int width(U*) const { return sizeof(U); }
  __device__ __forceinline__ int width(void*) const { return 0x1112848224 >> 4 * dtype & 15; }
};

// What holds N 16-bit elements, or two of them.
template <int N> struct Word { using Type = unsigned; };
template <> struct Word<1> { using Type = unsigned short; };

template <int N, typename Register, typename T>
__device__ __forceinline__ void load_data(Register* to, Data<T> from, bool inside = true) {
  if constexpr (is_half<T>) load_halves<N>(to, from.get(), inside);
  else load<N>(to, from.get(), inside);
}
template <int N>  // without a branch, so that the loads which follow need not wait
__device__ __forceinline__ void load_data(float* to, Data<void> from, bool inside = true) {
  Pack<float, N> singles = {};
  Pack<typename Word<N>::Type, (N + 1) / 2> pairs = {};
  if (inside && from.dtype == 0) singles = *reinterpret_cast<decltype(singles)*>(from.data);
  if (inside && from.dtype != 0) pairs = *reinterpret_cast<decltype(pairs)*>(from.data);
  #pragma unroll
  for (int i = 0; i < N; ++i) {
    const unsigned bits = pairs.at[i / 2] >> i % 2 * 16;
    const float half = from.dtype == 1 ? __half2float(__ushort_as_half(bits)) : __int_as_float(bits << 16);
    to[i] = from.dtype == 0 ? singles.at[i] : half;
  }
}
inline __device__ __noinline__ double load_double(Data<void> from) {
  float narrow;
  load_data<1>(&narrow, from, from.dtype != 3);
  return from.dtype == 3 ? *from.as<double>().get() : narrow;
}
template <int N>
__device__ __forceinline__ void load_data(double* to, Data<void> from, bool inside = true) {
  #pragma unroll
  for (int i = 0; i < N; ++i) to[i] = inside ? load_double(from + i) : 0;
}

template <int N, typename Register>
__device__ __forceinline__ void load_integers(Register* to, Data<void> from, bool inside = true) {
  if (from.dtype == 5) load<N>(to, from.as<long long>().get(), inside);
  else if (from.dtype == 4) load<N>(to, from.as<int>().get(), inside);
  else if (from.dtype == 6) load<N>(to, from.as<short>().get(), inside);
  else if (from.dtype == 7) load<N>(to, from.as<signed char>().get(), inside);
  else load<N>(to, from.as<unsigned char>().get(), inside);
}

template <int N, typename T, typename Register>
__device__ __forceinline__ void store_data(T* to, const Register* from, bool inside = true) {
  if (inside) store<N>(to, from);
}
template <int N, typename T, typename Register>
__device__ __forceinline__ void store_data(Data<T> to, const Register* from, bool inside = true) {
  if (inside) store<N>(to.get(), from);
}
template <int N>
__device__ __forceinline__ void store_data(Data<void> to, const float* from, bool inside = true) {
  Pack<unsigned short, N> bits;
  #pragma unroll
  for (int i = 0; i < N; ++i)
    bits.at[i] = to.dtype == 1 ? __half_as_ushort(__float2half_rn(from[i])) : __bfloat16_as_ushort(__float2bfloat16_rn(from[i]));
  if (inside && to.dtype == 0) store<N>(to.as<float>().get(), from);
  if (inside && to.dtype != 0) *reinterpret_cast<Pack<unsigned short, N>*>(to.data) = bits;
}
inline __device__ __noinline__ void store_double(Data<void> to, double x) {
  if (to.dtype == 0) store<1>(to.as<float>().get(), &x);
  else if (to.dtype == 1) store<1>(to.as<__half>().get(), &x);
  else if (to.dtype == 2) store<1>(to.as<__nv_bfloat16>().get(), &x);
  else store<1>(to.as<double>().get(), &x);
}
template <int N>
__device__ __forceinline__ void store_data(Data<void> to, const double* from, bool inside = true) {
  #pragma unroll
  for (int i = 0; i < N; ++i) if (inside) store_double(to + i, from[i]);
}

template <typename Pointer, typename Real>
__device__ __forceinline__ void store_one(Pointer to, Real x, bool inside = true) { store_data<1>(to, &x, inside); }

template <int N, typename Register>
__device__ __forceinline__ void store_integers(Data<void> to, const Register* from) {
  if (to.dtype == 5) store<N>(to.as<long long>().get(), from);
  else if (to.dtype == 4) store<N>(to.as<int>().get(), from);
  else if (to.dtype == 6) store<N>(to.as<short>().get(), from);
  else if (to.dtype == 7) store<N>(to.as<signed char>().get(), from);
  else store<N>(to.as<unsigned char>().get(), from);
}

__device__ __forceinline__ void store_integer(Data<void> to, long long x) { store_integers<1>(to, &x); }

// Where there are vectors it is 1, which the compiler should know.
template <int VECTOR, typename Index>
__device__ __forceinline__ Index unit_stride(Index stride) { return VECTOR > 1 ? 1 : stride; }

// A thread's place among `count`, each of which is `inside` neighbouring threads. Both are powers of two.
__device__ __forceinline__ int lane_of(int thread, int inside, int count) { return thread >> (__ffs(inside) - 1) & (count - 1); }

template <typename Index>
__device__ __forceinline__ Index greatest() { return Index(~0ull >> (65 - 8 * sizeof(Index))); }

template <typename Real>
__device__ __forceinline__ Real lowest() { return Real(sizeof(Real) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023); }

// The sizes or the strides of a group of axes.
struct Axes {
  long long rank;
  long long at[8];
};

// Or each thread would copy the parameter before it indexes it.
#if !defined(__CUDACC__) || (defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700)
#define READ_IN_PLACE const
#else
#define READ_IN_PLACE const __grid_constant__
#endif

// The offset of an element of a group of axes, by its number.
template <typename Index>
__device__ __noinline__ Index find_in_parts(Index index, const Axes& sizes, const Axes& strides) {
  Index offset = 0;
  #pragma unroll 1
  for (int axis = sizes.rank - 1; axis > 0; --axis) {
    offset += index % Index(sizes.at[axis]) * Index(strides.at[axis]);
    index /= Index(sizes.at[axis]);
  }
  return offset + index * Index(strides.at[0]);
}

// Most groups merge into one axis.
template <typename Index>
__device__ __forceinline__ Index find(Index index, const Axes& sizes, const Axes& strides) {
  return sizes.rank == 1 ? index * Index(strides.at[0]) : find_in_parts(index, sizes, strides);
}

// Unlike fmax, it keeps NaN.
template <typename A, typename B>
__device__ __forceinline__ auto maximum(A a, B b) -> decltype(a + b) {
  return a > b || a != a ? a : b;
}
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
__device__ __forceinline__ float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

// Unlike fmin, it keeps NaN.
template <typename A, typename B>
__device__ __forceinline__ auto minimum(A a, B b) -> decltype(a + b) {
  return a < b || a != a ? a : b;
}
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
__device__ __forceinline__ float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

// An integer that is in order as the floats are, with both zeros alike and NaN the greatest.
__device__ __forceinline__ int ordinal(float x) {
  const int size = __float_as_int(x) & 0x7fffffff;
  return x != x ? 0x7f800001 : __float_as_int(x) < 0 ? -size : size;
}
__device__ __forceinline__ long long ordinal(double x) {
  const long long size = __double_as_longlong(x) & 0x7fffffffffffffff;
  return x != x ? 0x7ff0000000000001 : __double_as_longlong(x) < 0 ? -size : size;
}

// Both values are computed first, so there is no branch.
template <typename A, typename B>
__device__ __forceinline__ auto choose(bool condition, A a, B b) -> decltype(a + b) {
  return condition ? a : b;
}

struct Sum {
  template <typename T> __device__ static T of(T a, T b) { return a + b; }
};

struct Product {
  template <typename T> __device__ static T of(T a, T b) { return a * b; }
};

struct Maximum {
  template <typename T> __device__ static T of(T a, T b) { return maximum(a, b); }
};

struct Minimum {
  template <typename T> __device__ static T of(T a, T b) { return minimum(a, b); }
};

// Combines x across the threads whose numbers differ only in BITS. All of them get the same result.
template <typename Combine, int BITS, int THREADS, typename T>
__device__ __forceinline__ T across_threads(T x) {
  constexpr unsigned lanes = THREADS < 32 ? (1u << THREADS % 32) - 1 : ~0u;
  #pragma unroll
  for (int bit = 1; bit < 32; bit *= 2) {
    if (BITS & bit) x = Combine::of(x, __shfl_xor_sync(lanes, x, bit));
  }
  if constexpr (BITS >= 32 && BITS == THREADS - 1) {
    __shared__ T warps[THREADS / 32];
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = x;
    __syncthreads();
    x = across_threads<Combine, THREADS / 32 - 1, 32>(warps[threadIdx.x % (THREADS / 32)]);
    __syncthreads();
  } else if constexpr (BITS >= 32) {
    __shared__ T parts[THREADS];
    parts[threadIdx.x] = x;
    __syncthreads();
    const int first = threadIdx.x & ~BITS;
    x = parts[first];
    #pragma unroll
    for (int warp = 32; warp < THREADS; warp += 32) {
      if ((warp & BITS) == warp) x = Combine::of(x, parts[first | warp]);
    }
    __syncthreads();
  }
  return x;
}

// Combines x across the threads whose numbers differ only in `bits`. All of them get the same result.
template <typename Combine, int THREADS, typename T>
__device__ __forceinline__ T across_some_threads(T x, int bits) {
  #pragma unroll
  for (int bit = 1; bit < 32; bit *= 2) {
    if (bits & bit) x = Combine::of(x, __shfl_xor_sync(~0u, x, bit));
  }
  if (bits < 32) return x;
  __shared__ T parts[THREADS];
  parts[threadIdx.x] = x;
  __syncthreads();
  const int first = threadIdx.x & ~bits;
  x = parts[first];
  for (int warp = 32; warp < THREADS; warp += 32) {
    if ((warp & bits) == warp) x = Combine::of(x, parts[first | warp]);
  }
  __syncthreads();
  return x;
}

// Never fused with an addition, so that every kernel gets the same bits to compare.
__device__ __forceinline__ float exact_product(float a, float b) { return __fmul_rn(a, b); }
__device__ __forceinline__ double exact_product(double a, double b) { return __dmul_rn(a, b); }

// Correctly rounded. A zero on top, which is common, would send the whole warp down the division's slow path.
__device__ __forceinline__ float sparse_divide(float a, float b) {
  const float quotient = (a == 0 ? 0x1p-60f : a) / b;
  return a == 0 ? a * quotient : quotient;
}
__device__ __forceinline__ double sparse_divide(double a, double b) { return a / b; }

// Correctly rounded, for a divisor that many elements share: its reciprocal is computed once. An infinity spoils the
// correction, and needs none.
__device__ __forceinline__ float shared_divide(float a, float b) {
  const float inverse = 1.0f / b, rough = __fmul_rn(a, inverse), quotient = fmaf(fmaf(rough, -b, a), inverse, rough);
  return quotient == quotient ? quotient : rough;
}
__device__ __forceinline__ double shared_divide(double a, double b) { return a / b; }

// To 2 units in the last place. The scale keeps the divisor and its reciprocal normal: it is 1/4, and rises to 2^22 for
// a divisor under 2^-124. Found without a comparison, it leaves the slower integer pipe free.
__device__ __forceinline__ float fast_divide(float a, float b) {
  const float scale = fmaf(__saturatef(fabsf(b) * 0x1p124f), 0.25f - 0x1p22f, 0x1p22f);
  float inverse = b * scale;
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(inverse));
#else
  inverse = 1.0f / inverse;
#endif
  return a * scale * inverse;
}
__device__ __forceinline__ double fast_divide(double a, double b) { return a / b; }

// All threads have the same exponent, and the usual ones need no library call.
__device__ __forceinline__ float param_power(float x, float exponent) {
  return exponent == 2.0f ? __fmul_rn(x, x) : exponent == 1.0f ? x : exponent == 0.5f ? sqrtf(x) : powf(x, exponent);
}
__device__ __forceinline__ double param_power(double x, double exponent) { return exponent == 0.5 ? sqrt(x) : pow(x, exponent); }

// One Newton step makes the quotient of two whole numbers correctly rounded.
__device__ __forceinline__ float ratio(float a, float b) {
  const float rough = a * (1.0f / b);
  return fmaf(fmaf(rough, -b, a), 1.0f / b, rough);
}
__device__ __forceinline__ double ratio(double a, double b) { return a / b; }

__device__ __forceinline__ float rough_exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2f(x);
#endif
}

// Enough for a 16-bit result.
__device__ __forceinline__ float rough_exp(float x) { return rough_exp2(x * 1.442695f); }

// To 18 bits, and without the library's branch.
__device__ __forceinline__ float rough_tanh(float x) {
  const float small = fmaf(fmaf(x * x, 0.1324f, -0.33333f), x * x * x, x);
  const float large = 1.0f - __fdividef(2.0f, rough_exp2(x * 2.88539f) + 1.0f);
  return fabsf(x) < 0.125f ? small : large;
}

// Enough for a 16-bit result. The polynomial is a fit to log2(erfc(a)), and keeps falling where that underflows.
__device__ __forceinline__ float rough_erfc(float x) {
  const float a = fabsf(x);
  float p = 7.0951186e-4f + a * (-5.4921777e-5f + a * (2.4775577e-6f - a * 4.9152806e-8f));
  p = -0.9165232f + a * (-0.15379345f + a * (0.035337806f + a * (-0.0059897644f + a * p)));
  const float tail = rough_exp2(a * (-1.6281191f + a * p));
  return x < 0 ? 2 - tail : tail;
}

// The value of log(1 + x) for x in [0, 1], to 2 units in the last place.
__device__ __forceinline__ float log1p_unit(float x) {
  float p = 0.07920449f + x * (-0.030065764f + x * 0.0053648166f);
  p = -0.24857163f + x * (0.19153653f + x * (-0.13753799f + x * p));
  return x * (1.0f + x * (-0.49999648f + x * (0.33321324f + x * p)));
}
__device__ __forceinline__ double log1p_unit(double x) { return log1p(x); }

// The value of log(1 + x) for x in [0, 1], to 19 bits: enough for a 16-bit result.
__device__ __forceinline__ float rough_log1p_unit(float x) {
  const float p = -0.23611343f + x * (0.15102766f + x * (-0.06785118f + x * 0.0145883085f));
  return x * (1.0f + x * (-0.49990746f + x * (0.33140427f + x * p)));
}

template <typename Float, typename Real>
__device__ __forceinline__ Real maybe_rough_exp(Real x) {
  if constexpr (is_half<Float>) return rough_exp(x);
  else return exp(x);
}

template <typename Float, typename Real>
__device__ __forceinline__ Real maybe_rough_erfc(Real x) {
  if constexpr (is_half<Float>) return rough_erfc(x);
  else return erfc(x);
}

template <typename Float, typename Real>
__device__ __forceinline__ Real maybe_rough_log1p_unit(Real x) {
  if constexpr (is_half<Float>) return rough_log1p_unit(x);
  else return log1p_unit(x);
}

// Rounds down, as Python does, and gives 0 for a zero divisor.
template <typename A, typename B>
__device__ __forceinline__ auto floor_divide(A a, B b) -> decltype(a + b) {
  return b == 0 ? 0 : b == -1 ? -a : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

template <typename A, typename B>
__device__ __forceinline__ auto floor_modulo(A a, B b) -> decltype(a + b) {
  const auto rest = b == 0 || b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// Without a sign, so that bits may fall off the top. Only an idle thread's count can pass the width.
template <typename A, typename B>
__device__ __forceinline__ auto shift_left(A a, B count) -> decltype(a + count) {
  if constexpr (sizeof(a + count) == 4) return unsigned(a) << (count & 31);
  else return static_cast<unsigned long long>(a) << (count & 63);
}

template <typename A, typename B>
__device__ __forceinline__ auto shift_right(A a, B count) -> decltype(a + count) {
  return static_cast<decltype(a + count)>(a) >> (count & (8 * int(sizeof(a + count)) - 1));
}

// A size, with 2^62 / size + 1 from the host. A division by it takes three instructions, where one by an int takes 25.
template <typename Int>
struct Divisor {
  Int size;
  long long inverse;

  // For 0 <= a < 2^62.
  friend __device__ __forceinline__ Int operator/(Int a, Divisor by) {
    if constexpr (sizeof(Int) > 4) {
      const unsigned long long near = __umul64hi(static_cast<unsigned long long>(a) << 2, by.inverse);
      return near - (near * by.size > static_cast<unsigned long long>(a));
    }
    const unsigned top = a, low = unsigned(by.inverse), high = unsigned(by.inverse >> 32);
    return int((static_cast<unsigned long long>(top) * high + __umulhi(top, low)) >> 30);
  }
  friend __device__ __forceinline__ Int operator%(Int a, Divisor by) { return a - a / by * by.size; }

  // For any a.
  friend __device__ __forceinline__ Int floor_divide(Int a, Divisor by) { return a < 0 ? ~(~a / by) : a / by; }
  friend __device__ __forceinline__ Int floor_modulo(Int a, Divisor by) { return a < 0 ? by.size + ~(~a % by) : a % by; }
};

template <typename Real>
__device__ __forceinline__ Real float_modulo(Real a, Real b) {
  const Real rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <typename Real>
__device__ __forceinline__ Real float_floor_divide(Real a, Real b) {
  const Real rest = fmod(a, b);
  return b == 0 ? a / b : floor((a - rest) / b + Real(0.5)) - (rest != 0 && (rest < 0) != (b < 0));
}

// Saturates, and makes NaN 0.
template <typename Real>
__device__ __forceinline__ long long to_integer(Real x) {
#ifdef __CUDA_ARCH__
  return x != x ? 0 : sizeof(Real) == 4 ? __float2ll_rz(x) : __double2ll_rz(x);
#else
  const long long most = 9223372036854775807LL;
  return x != x ? 0 : x >= Real(0x1p63) ? most : x <= Real(-0x1p63) ? -most - 1 : static_cast<long long>(x);
#endif
}

// For a float that is NaN or fits.
template <typename Real>
__device__ __forceinline__ int to_small_integer(Real x) {
  return static_cast<int>(x == x ? x : Real(0));
}

__device__ __forceinline__ float infinity() { return __int_as_float(0x7f800000); }

__device__ __forceinline__ float not_a_number() { return __int_as_float(0x7fc00000); }

template <typename Narrow, typename Real>
__device__ __forceinline__ Real rounded_to(Real x) {
  return static_cast<float>(static_cast<Narrow>(x));
}

struct Words {
  unsigned x, y, z, w;
};

// Philox 4x32 with 10 rounds.
__device__ __forceinline__ Words philox(unsigned long long seed, unsigned long long high, unsigned long long low) {
  Words words = {unsigned(low), unsigned(low >> 32), unsigned(high), unsigned(high >> 32)};
  #pragma unroll
  for (unsigned turn = 0; turn < 10; ++turn) {
    const unsigned key0 = unsigned(seed) + turn * 0x9E3779B9u, key1 = unsigned(seed >> 32) + turn * 0xBB67AE85u;
    words = {__umulhi(0xCD9E8D57u, words.z) ^ words.y ^ key0, 0xCD9E8D57u * words.z,
             __umulhi(0xD2511F53u, words.x) ^ words.w ^ key1, 0xD2511F53u * words.x};
  }
  return words;
}

__device__ __forceinline__ long long reseed(long long seed, long long row, long long column) {
  const Words words = philox(seed, row, column);
  return words.x | static_cast<unsigned long long>(words.y) << 32;
}

// Uniform in [0, 1). Four neighbouring columns share one block of words, which the compiler computes once.
template <typename Column>
__device__ __forceinline__ float random_unit(long long seed, long long row, Column column) {
  const Words words = philox(seed, row, static_cast<long long>(column >> 2));
  const unsigned word = column & 2 ? (column & 1 ? words.w : words.z) : (column & 1 ? words.y : words.x);
  return (word >> 8) * 0x1p-24f;
}
