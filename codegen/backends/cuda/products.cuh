// Starts a copy to shared memory. Where it is not `inside`, zeros arrive.
template <int N, typename T>
__device__ __forceinline__ void copy_async(T& to, const T* from, bool inside = true) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  const unsigned address = __cvta_generic_to_shared(&to), bytes = inside ? N * sizeof(T) : 0;
  if constexpr (N * sizeof(T) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" : : "r"(address), "l"(from), "r"(bytes));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" : : "r"(address), "l"(from), "n"(N * sizeof(T)), "r"(bytes));
  }
#elif !defined(__CUDACC__)
  emulation::start_copy(&to, inside ? from : nullptr, N * sizeof(T));
#else
  *reinterpret_cast<Pack<T, N>*>(&to) = inside ? *reinterpret_cast<const Pack<T, N>*>(from) : Pack<T, N>{};
#endif
}

// As `copy_async`, from any dtype and for any length.
template <int N, typename T, typename From>
__device__ __forceinline__ void copy_factor(T& to, const From* from, bool inside = true) {
  if constexpr (N * sizeof(T) == 32) {  // two chunks, which the tile's shuffle may have swapped
    copy_async<N / 2>(to, from, inside);
    copy_async<N / 2>(*reinterpret_cast<T*>(reinterpret_cast<unsigned long long>(&to) ^ 16), from + N / 2, inside);
  } else if constexpr (N * sizeof(T) >= 4) {
    copy_async<N>(to, from, inside);
  } else {
    to = inside ? *from : T(0.0f);
  }
}
template <int N, typename T, typename From>
__device__ __forceinline__ void copy_factor(T& to, Data<From> from, bool inside = true) { copy_factor<N>(to, from.get(), inside); }
template <int N>
__device__ __forceinline__ void copy_factor(float& to, Data<void> from, bool inside = true) { load_data<N>(&to, from, inside); }

template <typename Float> struct OperandOf { using type = Float; };
template <> struct OperandOf<void> { using type = float; };
template <typename Float> using Operand = typename OperandOf<Float>::type;

// Turing has them for float16 alone.
template <typename T> constexpr bool has_tensor_cores = false;
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 750
template <> inline constexpr bool has_tensor_cores<__half> = true;
#endif
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
template <> inline constexpr bool has_tensor_cores<__nv_bfloat16> = true;
#endif

// Four 8 x 8 matrices, for each of which 8 lanes name the rows.
template <bool TRANSPOSE>
__device__ __forceinline__ void load_fragments(unsigned (&to)[4], const void* row) {
#ifdef __CUDA_ARCH__
  const unsigned address = __cvta_generic_to_shared(row);
  if constexpr (TRANSPOSE) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
  }
#elif !defined(__CUDACC__)
  emulation::ldmatrix(to, row, TRANSPOSE);
#endif
}

// Adds a 16 x 16 times 16 x 8 product to two pairs of sums that lie 8 rows apart.
__device__ __forceinline__ void mma(float* upper, float* lower, const unsigned* a, const unsigned* b, const __half* kind) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 750
  for (int k = 0; k < 2; ++k) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1]) : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(b[k]));
  }
#elif !defined(__CUDACC__)
  emulation::mma(upper, lower, a, b, kind);
#endif
}
__device__ __forceinline__ void mma(float* upper, float* lower, const unsigned* a, const unsigned* b, const __nv_bfloat16* kind) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#elif defined(__CUDA_ARCH__)
  #pragma unroll 1
  for (int pair = 0; pair < 8; ++pair) {  // without tensor cores, lanes fetch each other's fragments
    const unsigned row = threadIdx.x % 32 / 4 * 4 + pair % 4, column = threadIdx.x % 4 * 8 + pair % 4;
    float x[4][2];
    unpack(__shfl_sync(~0u, pair < 4 ? a[0] : a[2], row), kind, x[0][0], x[0][1]);
    unpack(__shfl_sync(~0u, pair < 4 ? a[1] : a[3], row), kind, x[1][0], x[1][1]);
    for (int j = 0; j < 2; ++j) {
      unpack(__shfl_sync(~0u, pair < 4 ? b[0] : b[1], column + 4 * j), kind, x[2 + j][0], x[2 + j][1]);
      upper[j] += x[0][0] * x[2 + j][0] + x[0][1] * x[2 + j][1];
      lower[j] += x[1][0] * x[2 + j][0] + x[1][1] * x[2 + j][1];
    }
  }
#elif !defined(__CUDACC__)
  emulation::mma(upper, lower, a, b, kind);
#endif
}

// Hopper's four warps multiply as one, straight from shared memory. That takes -gencode=arch=compute_90a,code=sm_90a.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool has_warp_groups = true;
#else
constexpr bool has_warp_groups = false;
#endif

// The sums as operands, after the two descriptors: in fours, which are a pair in each of two rows.
#define GROUP_4(j) "+f"(upper[j]), "+f"(upper[j + 1]), "+f"(lower[j]), "+f"(lower[j + 1])
#define GROUP_16(j) GROUP_4(j), GROUP_4(j + 2), GROUP_4(j + 4), GROUP_4(j + 6)
#define GROUP_64(j) GROUP_16(j), GROUP_16(j + 8), GROUP_16(j + 16), GROUP_16(j + 24)
#define GROUP_TEN(n) ",%" #n "0,%" #n "1,%" #n "2,%" #n "3,%" #n "4,%" #n "5,%" #n "6,%" #n "7,%" #n "8,%" #n "9"
#define GROUP_TO_9 "%2,%3,%4,%5,%6,%7,%8,%9"
#define GROUP_TO_29 GROUP_TO_9 GROUP_TEN(1) GROUP_TEN(2)
#define GROUP_TO_59 GROUP_TO_29 GROUP_TEN(3) GROUP_TEN(4) GROUP_TEN(5)
#define GROUP_TO_129 GROUP_TO_59 GROUP_TEN(6) GROUP_TEN(7) GROUP_TEN(8) GROUP_TEN(9) GROUP_TEN(10) GROUP_TEN(11) GROUP_TEN(12)
// The left factor is a descriptor or four registers. The other numbers are those of the inputs.
#define GROUP_TYPED(type, n, sums, operands, ...) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" sums "}, " operands ";" \
               : "+l"(left), "+l"(right), __VA_ARGS__ \
               : "n"(int(ADDS)), "n"(int(!LEFT_ALONG_K)), "n"(int(!RIGHT_ALONG_K)), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]) : "memory")
#define GROUP_FORM(n, ...) if constexpr (is_bfloat16<T>) GROUP_TYPED("bf16", n, __VA_ARGS__); else GROUP_TYPED("f16", n, __VA_ARGS__)
#define GROUP_PRODUCT(n, sums, adds, turn_left, turn_right, registers, ...) \
  if constexpr (N == n && IN_REGISTERS) { GROUP_FORM(n, sums, "{" registers "}, %1, %" #adds ", 1, 1, %" #turn_right, __VA_ARGS__); } \
  else if constexpr (N == n) { GROUP_FORM(n, sums, "%0, %1, %" #adds ", 1, 1, %" #turn_left ", %" #turn_right, __VA_ARGS__); }
template <typename T> constexpr bool is_bfloat16 = false;
template <> inline constexpr bool is_bfloat16<__nv_bfloat16> = true;

// Starts a 64 x 16 times 16 x N product. Each warp has 16 rows, as with `mma`.
template <typename T, int N, bool ADDS, bool IN_REGISTERS, bool LEFT_ALONG_K, bool RIGHT_ALONG_K>
__device__ __forceinline__ void group_mma(float* upper, float* lower, const unsigned (&a)[4], unsigned long long left, unsigned long long right) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  GROUP_PRODUCT(16, GROUP_TO_9, 10, 11, 12, "%13,%14,%15,%16", GROUP_4(0), GROUP_4(2))
  GROUP_PRODUCT(32, GROUP_TO_9 ",%10,%11,%12,%13,%14,%15,%16,%17", 18, 19, 20, "%21,%22,%23,%24", GROUP_16(0))
  GROUP_PRODUCT(64, GROUP_TO_29 ",%30,%31,%32,%33", 34, 35, 36, "%37,%38,%39,%40", GROUP_16(0), GROUP_16(8))
  GROUP_PRODUCT(128, GROUP_TO_59 ",%60,%61,%62,%63,%64,%65", 66, 67, 68, "%69,%70,%71,%72", GROUP_64(0))
  GROUP_PRODUCT(256, GROUP_TO_129, 130, 131, 132, "%133,%134,%135,%136", GROUP_64(0), GROUP_64(32))
#endif
}

// One factor's tile in shared memory, in boxes whose rows have 128 bytes at most. A row's 16-byte chunks are
// shuffled, so that 8 rows of a column hit 8 sets of banks. That is the swizzle which `group_mma` expects.
template <typename T, int SIDE, int K, bool ALONG_K>
struct Factor {
  static constexpr bool along_k = ALONG_K, in_registers = false;
  static constexpr unsigned length = ALONG_K ? K : SIDE, height = ALONG_K ? SIDE : K, chunk = 16 / sizeof(T);
  static constexpr unsigned chunks = length / chunk < 8 ? length / chunk : 8, width = chunks * chunk;
  alignas(8 * 16 * chunks) T elements[SIDE * K];

  __device__ __forceinline__ T& at(unsigned side, unsigned k) {
    const unsigned row = ALONG_K ? side : k, column = ALONG_K ? k : side, within = column % width;
    return elements[(column / width * height + row) * width + (within / chunk ^ row / (8 / chunks) % chunks) * chunk + column % chunk];
  }

  // Eight rows on, the shuffle is the same. The compiler does not find that.
  __device__ __forceinline__ T& further(unsigned side, unsigned k, unsigned eights) {
    if constexpr (ALONG_K) return (&at(side, k))[eights * width];
    else return (&at(side + eights % width, k))[eights / width * height * width];
  }

  // In 16 bytes: where it starts, how far to the next box, and how far to the next 8 rows. Then the swizzle.
  __device__ __forceinline__ unsigned long long described(unsigned side) {
#ifdef __CUDA_ARCH__
    const unsigned start = __shfl_sync(~0u, (unsigned(__cvta_generic_to_shared(elements)) & 0x3ffff) / 16 + step(side, 0), 0);
    return start | height * chunks << 16 | (8ull * chunks | (chunks == 8 ? 1ull : chunks == 4 ? 2ull : 3ull) << 30) << 32;
#else
    return 0;
#endif
  }
  // What a descriptor gains when it moves by whole eights of rows and chunks.
  __device__ __forceinline__ static unsigned step(unsigned side, unsigned k) {
    const unsigned row = ALONG_K ? side : k, column = ALONG_K ? k : side;
    return (column / width * height + row) * chunks + column % width / chunk;
  }

  __device__ __forceinline__ void fragments(unsigned (&to)[4], unsigned side, unsigned k) {
    const unsigned row = threadIdx.x % 8;
    load_fragments<!ALONG_K>(to, ALONG_K ? &at(side + row, k) : &at(side, k + row));
  }
  // The 16 x 16 elements from row `m` and from `k` on.
  __device__ __forceinline__ void as_left(unsigned (&to)[4], int, unsigned m, unsigned k) {
    fragments(to, m + threadIdx.x / 8 % 2 * 8, k + threadIdx.x / 16 % 2 * 8);
  }
};

template <typename T>
__device__ __forceinline__ unsigned packed_pair(float low, float high) {
  unsigned bits;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (is_bfloat16<T>) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
#else
  const T pair[2] = {T(low), T(high)};
  memcpy(&bits, pair, sizeof(bits));
#endif
  return bits;
}

// DOWN x ACROSS warps interleave over the sums, by 16 rows and 8 columns. A lane has row lane / 4 of every 8, and pair lane % 4.
template <int DOWN, int ACROSS, int ROWS, int COLUMNS, typename Left, typename T, int N, int K, bool ALONG_K>
__device__ __forceinline__ void multiply_in_warps(float (&sums)[ROWS][COLUMNS], Left& left, Factor<T, N, K, ALONG_K>& right) {
  const unsigned lane = threadIdx.x % 32, m = threadIdx.x / 32 / ACROSS * 16, n = threadIdx.x / 32 % ACROSS * 8;
  #pragma unroll
  for (int k = 0; k < K; k += 16) {
    unsigned a[ROWS / 2][4], b[4];
    #pragma unroll
    for (int i = 0; i < ROWS; i += 2) left.as_left(a[i / 2], i, m + i * 8 * DOWN, k);
    #pragma unroll
    for (int j = 0; j < COLUMNS; j += 2) {
      if (j % 4 == 0) right.fragments(b, n + (j / 2 + lane / 16) * 8 * ACROSS, k + lane / 8 % 2 * 8);
      #pragma unroll
      for (int i = 0; i < ROWS; i += 2) mma(&sums[i][j], &sums[i + 1][j], a[i / 2], &b[j % 4], right.elements);
    }
  }
}

// A descriptor's upper half stays a constant.
__device__ __forceinline__ unsigned long long moved(unsigned long long descriptor, unsigned step) {
  return (descriptor & ~0ull << 32) | (unsigned(descriptor) + step);
}

// The products that a group starts between the first two of these are one batch. The third waits for all but the latest.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__device__ __forceinline__ void start_products() { asm volatile("wgmma.fence.sync.aligned;" : : : "memory"); }
__device__ __forceinline__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory"); }
template <int BATCHES>
__device__ __forceinline__ void await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(BATCHES) : "memory"); }
#else
__device__ __forceinline__ void start_products() {}
__device__ __forceinline__ void commit_products() {}
template <int BATCHES>
__device__ __forceinline__ void await_products() {}
#endif

// For cards without warp groups, and for types without tensor cores.
template <int DOWN, int ACROSS, int ROWS, int COLUMNS, typename Left, typename T, int N, int K, bool ALONG_K>
__device__ __forceinline__ void multiply_without_groups(float (&sums)[ROWS][COLUMNS], Left& left, Factor<T, N, K, ALONG_K>& right) {
  if constexpr (has_tensor_cores<T>) {
    multiply_in_warps<DOWN, ACROSS>(sums, left, right);
  } else {
    const unsigned m = threadIdx.x / 32 / ACROSS * 16 + threadIdx.x % 32 / 4, n = threadIdx.x / 32 % ACROSS * 8 + threadIdx.x % 4 * 2;
    #pragma unroll(K > 16 ? 4 : K)
    for (int k = 0; k < K; ++k) {
      #pragma unroll
      for (int i = 0; i < ROWS; ++i) {
        const float a = left.further(m, k, i / 2 * 16 * DOWN + i % 2 * 8);
        #pragma unroll
        for (int j = 0; j < COLUMNS; ++j) sums[i][j] += a * static_cast<float>(right.further(n + j % 2, k, j / 2 * 8 * ACROSS));
      }
    }
  }
}

// As `multiply_in_warps`, with the factors rounded to TF32. A lane takes neighbours along k, so that no two hit one bank.
template <int DOWN, int ACROSS, int ROWS, int COLUMNS, typename Left, int N, int K, bool ALONG_K>
__device__ __forceinline__ void multiply_in_tf32(float (&sums)[ROWS][COLUMNS], Left& left, Factor<float, N, K, ALONG_K>& right) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  const unsigned line = threadIdx.x % 32 / 4, m = threadIdx.x / 32 / ACROSS * 16 + line, n = threadIdx.x / 32 % ACROSS * 8 + line;
  const auto rounded = [](float x) {
    unsigned bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return bits;
  };
  #pragma unroll
  for (int step = 0; step < K; step += 8) {
    const unsigned k = step + threadIdx.x % 4 * 2;
    unsigned a[ROWS][2];
    #pragma unroll
    for (int i = 0; i < 2 * ROWS; ++i) a[i / 2][i % 2] = rounded(left.further(m, k + i % 2, i / 4 * 16 * DOWN + i / 2 % 2 * 8));
    #pragma unroll
    for (int j = 0; j < COLUMNS; j += 2) {
      const unsigned b[2] = {rounded(right.further(n, k, j * 4 * ACROSS)), rounded(right.further(n, k + 1, j * 4 * ACROSS))};
      #pragma unroll
      for (int i = 0; i < ROWS; i += 2) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[i][j]), "+f"(sums[i][j + 1]), "+f"(sums[i + 1][j]), "+f"(sums[i + 1][j + 1])
            : "r"(a[i][0]), "r"(a[i + 1][0]), "r"(a[i][1]), "r"(a[i + 1][1]), "r"(b[0]), "r"(b[1]));
      }
    }
  }
#else
  multiply_without_groups<DOWN, ACROSS>(sums, left, right);
#endif
}

// Only starts the product.
template <int WARPS, bool ADDS, int ROWS, int COLUMNS, typename Left, typename T, int N, int K, bool ALONG_K>
__device__ __forceinline__ void multiply_in_groups(float (&sums)[ROWS][COLUMNS], Left& left, Factor<T, N, K, ALONG_K>& right) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  unsigned long long lefts = 0, rights = right.described(0);
  if constexpr (!Left::in_registers) lefts = left.described(threadIdx.x / 128 * 64);
  start_products();
  #pragma unroll
  for (int k = 0; k < K; k += 16) {
    #pragma unroll
    for (int i = 0; i < ROWS; i += 2) {
      unsigned a[4] = {};
      unsigned long long from = 0, by = moved(rights, right.step(0, k));
      if constexpr (Left::in_registers) left.as_left(a, i, 0, k);
      else from = moved(lefts, left.step(i * 8 * WARPS, k));
      if (ADDS || k) group_mma<T, N, true, Left::in_registers, Left::along_k, ALONG_K>(sums[i], sums[i + 1], a, from, by);
      else group_mma<T, N, ADDS, Left::in_registers, Left::along_k, ALONG_K>(sums[i], sums[i + 1], a, from, by);
    }
  }
  commit_products();
#endif
}

// Waits for the products of warp groups, but for the LATER ones. The compiler does not know that their sums were changing.
template <int WARPS, int LATER = 0, int ROWS, int COLUMNS, typename... Others>
__device__ __forceinline__ void settle(float (&sums)[ROWS][COLUMNS], Others&... others) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  if constexpr (WARPS % 4 == 0) {
    if constexpr (sizeof...(others)) settle<WARPS, LATER>(others...);
    else await_products<LATER>();
    #pragma unroll
    for (int i = 0; i < ROWS * COLUMNS; ++i) asm volatile("" : "+f"(sums[i / COLUMNS][i % COLUMNS]) : : "memory");
  }
#endif
}

// Makes a group of the copies that were started since the last. The rings then turn to their oldest tiles.
template <typename... Rings>
__device__ __forceinline__ void commit_copies(Rings&... rings) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" : : : "memory");
#elif !defined(__CUDACC__)
  emulation::commit_copies();
#endif
  (rings.turn(), ...);
}

template <int GROUPS>
__device__ __forceinline__ void await_own_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" : : "n"(GROUPS) : "memory");
#elif !defined(__CUDACC__)
  emulation::await_copies(GROUPS);
#endif
}

// Warp groups and the copy engine see what was stored from registers only after this, which also waits for all copies.
__device__ __forceinline__ void show_stores() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
#endif
}

// A barrier, after which only the latest groups of copies are still under way.
template <int GROUPS, bool AFTER_STORES>
__device__ __forceinline__ void await_copies() {
  await_own_copies<GROUPS>();
  if constexpr (AFTER_STORES) show_stores();
  __syncthreads();
}

template <int BYTES>
__device__ __forceinline__ unsigned char* shared_memory() {
#ifdef __CUDA_ARCH__
  if constexpr (BYTES > 48 * 1024) {  // then the launch gives it
    extern __shared__ __align__(1024) unsigned char given[];
    return given;
  } else
#endif
  {
    __shared__ Factor<unsigned char, (BYTES + 127) / 128, 128, true> own;
    return own.elements;
  }
}

// A product whose factors pass through STAGES tiles of shared memory: each turn fills one and multiplies the oldest.
template <typename T, int M, int N, int K, bool LEFT_ALONG_K, bool RIGHT_ALONG_K, int DOWN, int ACROSS, int STAGES, bool STORES>
struct Pipeline {
  static constexpr bool in_groups = has_warp_groups && has_tensor_cores<T> && ACROSS == 1 && DOWN % 4 == 0 && N >= 32;
  // A group's product goes on into the next turn. Its tile is then spared, or else filled after a second barrier.
  static constexpr bool spares = in_groups && STAGES > 3;
  static constexpr int rows = M / (8 * DOWN), columns = N / (4 * ACROSS), ahead = STAGES - 1 - spares;
  struct Stage {
    Factor<T, M, K, LEFT_ALONG_K> left;
    Factor<T, N, K, RIGHT_ALONG_K> right;
  };
  unsigned filling = 0, oldest = 0, taken = 0, turns = 0;

  __device__ __forceinline__ static Stage& stage(unsigned number) {
    return reinterpret_cast<Stage*>(shared_memory<STAGES * sizeof(Stage)>())[number];
  }
  __device__ __forceinline__ T& left(unsigned m, unsigned k) { return stage(filling).left.at(m, k); }
  __device__ __forceinline__ T& right(unsigned k, unsigned n) { return stage(filling).right.at(n, k); }

  // Waits until the oldest tile has arrived, and nobody reads the one to be filled. Groups start on the oldest.
  __device__ __forceinline__ void begin(float (&sums)[rows][columns]) {
    if constexpr (spares) await_products<1>();
    await_copies<ahead - 1, in_groups && STORES>();
    if constexpr (in_groups) {
      if (turns < ahead) return;
      multiply_in_groups<DOWN, true>(sums, stage(oldest).left, stage(oldest).right);
      if constexpr (!spares) await_products<1>(), __syncthreads();
    }
  }

  // Ends a turn, and says whether it had a tile to multiply. That is then `full`.
  __device__ __forceinline__ bool turn() {
    commit_copies();
    filling = filling + 1 == STAGES ? 0 : filling + 1;
    if (turns++ < ahead) return false;
    taken = oldest, oldest = oldest + 1 == STAGES ? 0 : oldest + 1;
    return true;
  }
  __device__ __forceinline__ Stage& full() { return stage(taken); }
  __device__ __forceinline__ void end(float (&sums)[rows][columns]) {
    if (!turn()) return;
    if constexpr (!in_groups) multiply_without_groups<DOWN, ACROSS>(sums, full().left, full().right);
  }

  __device__ __forceinline__ void finish(float (&sums)[rows][columns]) {
    if constexpr (in_groups) settle<DOWN>(sums);
  }

  // After the last turn the stages can hold the sums, from where any thread takes runs along n, or else along m.
  __device__ __forceinline__ static float& total(unsigned m, unsigned n, bool along_n) {
    return reinterpret_cast<float*>(&stage(0))[along_n ? m * (N + 8) + n : n * (M + 4) + m];
  }
  __device__ __forceinline__ void share(float (&sums)[rows][columns], bool along_n) {
    const unsigned m = threadIdx.x / 32 / ACROSS * 16 + threadIdx.x % 32 / 4, n = threadIdx.x / 32 % ACROSS * 8 + threadIdx.x % 4 * 2;
    __syncthreads();
    #pragma unroll
    for (int i = 0; i < rows * columns; i += 2) {
      const unsigned row = m + i / columns / 2 * 16 * DOWN + i / columns % 2 * 8, column = n + i % columns * 4 * ACROSS;
      const float* pair = &sums[i / columns][i % columns];
      if (along_n) store<2>(&total(row, column, true), pair);
      else total(row, column, false) = pair[0], total(row, column + 1, false) = pair[1];
    }
    __syncthreads();
  }
};
