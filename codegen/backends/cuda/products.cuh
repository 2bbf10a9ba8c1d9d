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
#define GROUP_TYPED(type, n, sums, flags, ...) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" sums "}, %0, %1, 1, 1, 1, " flags ";" \
               : "+l"(left), "+l"(right), __VA_ARGS__ : "n"(int(!LEFT_ALONG_K)), "n"(int(!RIGHT_ALONG_K)) : "memory")
#define GROUP_PRODUCT(n, ...) \
  if constexpr (N == n && is_bfloat16<T>) GROUP_TYPED("bf16", n, __VA_ARGS__); \
  else if constexpr (N == n) GROUP_TYPED("f16", n, __VA_ARGS__)
template <typename T> constexpr bool is_bfloat16 = false;
template <> inline constexpr bool is_bfloat16<__nv_bfloat16> = true;

// Starts adding a 64 x 16 times 16 x N product. Each warp has 16 rows, as with `mma`.
template <typename T, int N, bool LEFT_ALONG_K, bool RIGHT_ALONG_K>
__device__ __forceinline__ void group_mma(float* upper, float* lower, unsigned long long left, unsigned long long right) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  GROUP_PRODUCT(32, GROUP_TO_9 ",%10,%11,%12,%13,%14,%15,%16,%17", "%18, %19", GROUP_16(0));
  GROUP_PRODUCT(64, GROUP_TO_29 ",%30,%31,%32,%33", "%34, %35", GROUP_16(0), GROUP_16(8));
  GROUP_PRODUCT(128, GROUP_TO_59 ",%60,%61,%62,%63,%64,%65", "%66, %67", GROUP_64(0));
  GROUP_PRODUCT(256, GROUP_TO_129, "%130, %131", GROUP_64(0), GROUP_64(32));
#endif
}

// One factor's tile in shared memory, in boxes whose rows have 128 bytes at most. A row's 16-byte chunks are
// shuffled, so that 8 rows of a column hit 8 sets of banks. That is the swizzle which `group_mma` expects.
template <typename T, int SIDE, int K, bool ALONG_K>
struct Factor {
  static constexpr bool along_k = ALONG_K;
  static constexpr unsigned length = ALONG_K ? K : SIDE, height = ALONG_K ? SIDE : K, chunk = 16 / sizeof(T);
  static constexpr unsigned chunks = length / chunk < 8 ? length / chunk : 8, width = chunks * chunk;
  alignas(8 * 16 * chunks) T elements[SIDE * K];

  __device__ __forceinline__ T& at(unsigned side, unsigned k) {
    const unsigned row = ALONG_K ? side : k, column = ALONG_K ? k : side, within = column % width;
    return elements[(column / width * height + row) * width + (within / chunk ^ row / (8 / chunks) % chunks) * chunk + column % chunk];
  }

  // In 16 bytes: where it starts, how far to the next box, and how far to the next 8 rows. Then the swizzle.
  __device__ __forceinline__ unsigned long long described(unsigned side, unsigned k) {
#ifdef __CUDA_ARCH__
    const unsigned start = (__cvta_generic_to_shared(&at(side, k)) & 0x3ffff) / 16 | height * chunks << 16;
    return start | (8ull * chunks | (chunks == 8 ? 1ull : chunks == 4 ? 2ull : 3ull) << 30) << 32;
#else
    return 0;
#endif
  }
};

// A product whose factors pass through STAGES tiles of shared memory: each turn fills one and multiplies the oldest.
// DOWN x ACROSS warps interleave over the sums, by 16 rows and 8 columns. A lane has row lane / 4 of every 8, and pair lane % 4.
template <typename T, int M, int N, int K, bool LEFT_ALONG_K, bool RIGHT_ALONG_K, int DOWN, int ACROSS, int STAGES>
struct Pipeline {
  static constexpr bool in_groups = has_warp_groups && has_tensor_cores<T> && ACROSS == 1 && DOWN % 4 == 0 && N >= 32;
  static constexpr int running = in_groups && STAGES > 3;  // products that may go on into the next turn
  static constexpr int rows = M / (8 * DOWN), columns = N / (4 * ACROSS), ahead = STAGES - 1 - running;
  struct Stage {
    Factor<T, M, K, LEFT_ALONG_K> left;
    Factor<T, N, K, RIGHT_ALONG_K> right;
  };
  unsigned filling = 0, oldest = 0, turns = 0;

  __device__ __forceinline__ static Stage& stage(unsigned number) {
#ifdef __CUDA_ARCH__
    if constexpr (STAGES * sizeof(Stage) > 48 * 1024) {  // then the launch gives the memory
      extern __shared__ __align__(1024) unsigned char given[];
      return reinterpret_cast<Stage*>(given)[number];
    } else
#endif
    {
      __shared__ Stage stages[STAGES];
      return stages[number];
    }
  }
  __device__ __forceinline__ T& left(unsigned m, unsigned k) { return stage(filling).left.at(m, k); }
  __device__ __forceinline__ T& right(unsigned k, unsigned n) { return stage(filling).right.at(n, k); }

  // Waits until the oldest tile has arrived, and nobody reads the one to be filled. Groups then start on the oldest.
  __device__ __forceinline__ void begin(float (&sums)[rows][columns]) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" : : "n"(ahead - 1) : "memory");
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    if constexpr (in_groups) {
      asm volatile("fence.proxy.async.shared::cta; wgmma.wait_group.sync.aligned %0;" : : "n"(running) : "memory");
      __syncthreads();
      if (turns >= ahead) in_warp_groups(sums, stage(oldest));
      return;
    }
#endif
    __syncthreads();
  }

  __device__ __forceinline__ void end(float (&sums)[rows][columns]) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" : : : "memory");
#endif
    filling = filling + 1 == STAGES ? 0 : filling + 1;
    if (turns++ < ahead) return;
    const unsigned lane = threadIdx.x % 32, m = threadIdx.x / 32 / ACROSS * 16, n = threadIdx.x / 32 % ACROSS * 8;
    if constexpr (!has_tensor_cores<T>) in_registers(sums, stage(oldest), m + lane / 4, n + lane % 4 * 2);
    else if constexpr (!in_groups) on_tensor_cores(sums, stage(oldest), m, n, lane);
    oldest = oldest + 1 == STAGES ? 0 : oldest + 1;
  }

  // After the last turn. The compiler does not know that the sums were still changing.
  __device__ __forceinline__ void finish(float (&sums)[rows][columns]) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    if constexpr (in_groups) {
      asm volatile("wgmma.wait_group.sync.aligned 0;" : : : "memory");
      #pragma unroll
      for (int i = 0; i < rows * columns; ++i) asm volatile("" : "+f"(sums[i / columns][i % columns]) : : "memory");
    }
#endif
  }

  __device__ __forceinline__ static void in_warp_groups(float (&sums)[rows][columns], Stage& from) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    const unsigned first = __shfl_sync(~0u, threadIdx.x / 128, 0) * 64;  // the same in a warp, as the compiler now knows
    asm volatile("wgmma.fence.sync.aligned;" : : : "memory");
    #pragma unroll
    for (int k = 0; k < K; k += 16) {
      #pragma unroll
      for (int i = 0; i < rows; i += 2) {
        const unsigned long long left = from.left.described(first + i * 8 * DOWN, k), right = from.right.described(0, k);
        group_mma<T, N, LEFT_ALONG_K, RIGHT_ALONG_K>(sums[i], sums[i + 1], left, right);
      }
    }
    asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory");
#endif
  }

  template <typename Tile>
  __device__ __forceinline__ static void fragments(unsigned (&to)[4], Tile& tile, unsigned side, unsigned k, unsigned lane) {
    load_fragments<!Tile::along_k>(to, Tile::along_k ? &tile.at(side + lane % 8, k) : &tile.at(side, k + lane % 8));
  }

  __device__ __forceinline__ static void on_tensor_cores(float (&sums)[rows][columns], Stage& from, unsigned m, unsigned n, unsigned lane) {
    #pragma unroll
    for (int k = 0; k < K; k += 16) {
      unsigned a[rows / 2][4], b[columns / 4][4];
      #pragma unroll
      for (int i = 0; i < rows; i += 2) fragments(a[i / 2], from.left, m + i * 8 * DOWN + lane / 8 % 2 * 8, k + lane / 16 * 8, lane);
      #pragma unroll
      for (int j = 0; j < columns / 2; j += 2) fragments(b[j / 2], from.right, n + (j + lane / 16) * 8 * ACROSS, k + lane / 8 % 2 * 8, lane);
      #pragma unroll
      for (int i = 0; i < rows; i += 2) {
        #pragma unroll
        for (int j = 0; j < columns; j += 2) mma(&sums[i][j], &sums[i + 1][j], a[i / 2], &b[j / 4][j % 4], from.left.elements);
      }
    }
  }

  __device__ __forceinline__ static void in_registers(float (&sums)[rows][columns], Stage& from, unsigned m, unsigned n) {
    #pragma unroll(K > 16 ? 4 : K)
    for (int k = 0; k < K; ++k) {
      #pragma unroll
      for (int i = 0; i < rows; ++i) {
        const float a = from.left.at(m + i / 2 * 16 * DOWN + i % 2 * 8, k);
        #pragma unroll
        for (int j = 0; j < columns; ++j) sums[i][j] += a * static_cast<float>(from.right.at(n + j / 2 * 8 * ACROSS + j % 2, k));
      }
    }
  }
};
