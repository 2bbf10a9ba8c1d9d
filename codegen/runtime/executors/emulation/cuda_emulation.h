// Enough of CUDA for g++ to build generated kernels and their host code. runtime.cpp runs them.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <initializer_list>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static  // blocks run one at a time

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

extern __attribute__((visibility("default"))) dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulation {

struct Launch {
  void (*body)(const void*);
  const void* closure;
  size_t closure_bytes;
  unsigned blocks, threads;
  char *image, *shared, *end;  // the kernel's library; all that is static and starts as zero counts as shared memory
};

#pragma GCC visibility push(default)
const char* run(const Launch&);  // gives null, or what went wrong
void barrier();
void barrier_of(unsigned threads);
uint64_t shuffle(unsigned mask, uint64_t value, unsigned lane);
void note_atomic();
void arrive(unsigned long long& count);
void await(const unsigned long long& count, unsigned long long least);
void start_copy(void* to, const void* from, size_t bytes);  // from null, zeros
void commit_copies();
void await_copies(unsigned groups);
void* copy(void* to, const void* from, size_t bytes);
uint16_t narrow(double value, int fraction_bits);
float widen(uint16_t bits, int fraction_bits);
#pragma GCC visibility pop

extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];  // from the linker

static inline const char* launch(unsigned blocks, unsigned threads, void (*body)(const void*), const void* closure,
                                 size_t closure_bytes) {
  return run({body, closure, closure_bytes, blocks, threads, __ehdr_start, __bss_start, _end});
}

// An entry of a table like the one that cuLaunchKernel takes.
struct Parameter {
  const void* value;
  template <class T> operator T() const { return *static_cast<const T*>(value); }
};

template <class To, class From> To bits_as(From from) { return __builtin_bit_cast(To, from); }

template <class T> T exchange(unsigned mask, T value, unsigned lane) {
  uint64_t word = 0;
  __builtin_memcpy(&word, &value, sizeof value);
  word = shuffle(mask, word, lane);
  __builtin_memcpy(static_cast<void*>(&value), &word, sizeof value);
  return value;
}

template <int FractionBits> struct Float16 {
  uint16_t bits;
  Float16() = default;
  Float16(double value) : bits(narrow(value, FractionBits)) {}
  operator float() const { return widen(bits, FractionBits); }
};

template <class Int> Int saturate(double value) {
  constexpr double limit = 1ull << (8 * sizeof(Int) - 1);
  constexpr Int least = Int(-limit);
  return value != value ? 0 : value >= limit ? ~least : value <= -limit ? least : Int(value);
}

}  // namespace emulation

#define memcpy ::emulation::copy
constexpr int warpSize = 32;

inline void __syncthreads() { emulation::barrier(); }
inline void __syncwarp(unsigned mask = ~0u) { emulation::shuffle(mask, 0, 0); }
template <class T> T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  return emulation::exchange(mask, value, (threadIdx.x % 32 & -width) | (lane & (width - 1)));
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  const unsigned lane = threadIdx.x % 32;
  return emulation::exchange(mask, value, (lane ^ bits) / width > lane / width ? lane : lane ^ bits);
}
template <class T> T __ldg(const T* from) { return *from; }
template <class T> T __ldcs(const T* from) { return *from; }
template <class T> void __stcs(T* to, T value) { *to = value; }
template <class T, class U> T atomicAdd(T* to, U value) {
  emulation::note_atomic();
  const T old = *to;
  *to = old + T(value);
  return old;
}

#define EMULATE_VECTORS(name, T)                                    \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                \
  struct alignas(16) name##4 { T x, y, z, w; };                     \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }        \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATE_VECTORS(float, float)
EMULATE_VECTORS(double, double)
EMULATE_VECTORS(int, int)
EMULATE_VECTORS(uint, unsigned)

using __half = emulation::Float16<10>;
using __nv_bfloat16 = emulation::Float16<7>;
#define EMULATE_CONVERSIONS(name, T)                                              \
  inline float __##name##2float(T value) { return value; }                        \
  inline T __float2##name(float value) { return value; }                          \
  inline T __float2##name##_rn(float value) { return value; }                     \
  inline T __double2##name(double value) { return value; }                        \
  inline unsigned short __##name##_as_ushort(T value) { return value.bits; }      \
  inline T __ushort_as_##name(unsigned short bits) { return emulation::bits_as<T>(bits); }
EMULATE_CONVERSIONS(half, __half)
EMULATE_CONVERSIONS(bfloat16, __nv_bfloat16)

namespace emulation {

// Each lane gets pair lane % 4 of row lane / 4 of four matrices, or the same of their transposes.
inline void ldmatrix(unsigned (&to)[4], const void* row, bool transpose) {
  static const void* rows[1024];
  const unsigned lane = threadIdx.x % 32;
  rows[threadIdx.x] = row;
  shuffle(~0u, 0, 0);
  for (unsigned matrix = 0; matrix < 4; ++matrix) {
    const auto row_of = [&](unsigned at) { return static_cast<const uint16_t*>(rows[threadIdx.x - lane + 8 * matrix + at]); };
    const uint16_t* low = transpose ? row_of(lane % 4 * 2) + lane / 4 : row_of(lane / 4) + lane % 4 * 2;
    const uint16_t* high = transpose ? row_of(lane % 4 * 2 + 1) + lane / 4 : low + 1;
    to[matrix] = *low | unsigned(*high) << 16;
  }
  shuffle(~0u, 0, 0);
}

// The instruction mma.sync.m16n8k16. The lanes of a warp share their fragments, and wait until all have used them.
// It touches only registers, so the sanitizer has nothing to watch.
template <int Bits> __attribute__((no_sanitize_address, no_sanitize_undefined))
void mma(float* upper, float* lower, const unsigned* a, const unsigned* b, const Float16<Bits>*) {
  static float left[32][16][16], right[32][16][8];
  const unsigned warp = threadIdx.x / 32, line = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
  for (int half = 0; half < 2; ++half) {
    for (int i = 0; i < 4; ++i) left[warp][line + i % 2 * 8][i / 2 * 8 + pair + half] = widen(a[i] >> 16 * half, Bits);
    for (int i = 0; i < 2; ++i) right[warp][i * 8 + pair + half][line] = widen(b[i] >> 16 * half, Bits);
  }
  shuffle(~0u, 0, 0);
  const float *above = left[warp][line], *below = left[warp][line + 8], *column = &right[warp][0][pair];
  for (int k = 0; k < 16; ++k, column += 8) {
    upper[0] += above[k] * column[0], upper[1] += above[k] * column[1];
    lower[0] += below[k] * column[0], lower[1] += below[k] * column[1];
  }
  shuffle(~0u, 0, 0);
}

}  // namespace emulation

#define EMULATE_ORDER(T)                             \
  inline T min(T a, T b) { return a < b ? a : b; }   \
  inline T max(T a, T b) { return a > b ? a : b; }
EMULATE_ORDER(int)
EMULATE_ORDER(unsigned)
EMULATE_ORDER(long)
EMULATE_ORDER(long long)
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }

inline float rsqrtf(float x) { return 1 / sqrt(double(x)); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline double erfinv(double x) {
  const double size = fabs(x);
  double y = sqrt(-log1p(-size * size) * M_PI / 4);
  for (int turn = 0; turn < 5 && size < 1; ++turn) {
    const double gap = size < 0.5 ? size - erf(y) : erfc(y) - (1 - size);
    y += log1p(gap / (1 - size)) * erfc(y) * exp(y * y) / M_2_SQRTPI;
  }
  return copysign(y, x);
}
inline float erfinvf(float x) { return erfinv(double(x)); }
inline float erfinv(float x) { return erfinvf(x); }
// The C library declares some of these names for itself.
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __sinf sinf
#define __cosf cosf
#define __powf powf
#define __fmaf_rn fmaf
#define __fsqrt_rn sqrtf
#define __frsqrt_rn rsqrtf
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fdividef(float a, float b) { return fabsf(b) > 0x1p126f ? a * 0.0f : a / b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return static_cast<unsigned __int128>(a) * b >> 64; }
inline int __float2int_rz(float x) { return emulation::saturate<int>(x); }
inline long long __float2ll_rz(float x) { return emulation::saturate<long long>(x); }
inline long long __double2ll_rz(double x) { return emulation::saturate<long long>(x); }
inline float __int_as_float(int bits) { return emulation::bits_as<float>(bits); }
inline float __uint_as_float(unsigned bits) { return emulation::bits_as<float>(bits); }
inline int __float_as_int(float x) { return emulation::bits_as<int>(x); }
inline unsigned __float_as_uint(float x) { return emulation::bits_as<unsigned>(x); }
inline double __longlong_as_double(long long bits) { return emulation::bits_as<double>(bits); }
inline long long __double_as_longlong(double x) { return emulation::bits_as<long long>(x); }

// The runtime API. An error is its own description.
using cudaError_t = const char*;
using cudaStream_t = struct CUstream_st*;
constexpr cudaError_t cudaSuccess = nullptr;
inline const char* cudaGetErrorString(cudaError_t error) { return error; }

enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrMaxSharedMemoryPerBlockOptin };
constexpr int cudaFuncAttributeMaxDynamicSharedMemorySize = 0;
template <class Kernel> cudaError_t cudaFuncSetAttribute(Kernel, int, int) { return cudaSuccess; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  return *value = attribute == cudaDevAttrMultiProcessorCount ? 4 : 227 * 1024, cudaSuccess;
}
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

// Only the accesses of kernels are checked, and g++ takes long to put the checks in.
#define EMULATION_HOST __attribute__((no_sanitize_address, no_sanitize_undefined))

template <class... Parameters, class... Arguments>
EMULATION_HOST cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                                              Arguments... arguments) {
  const auto call = [=]() EMULATION_HOST { kernel(arguments...); };
  const auto body = [](const void* closure) { (*static_cast<decltype(&call)>(closure))(); };
  return emulation::launch(config->gridDim.x, config->blockDim.x, body, &call, sizeof call);
}
