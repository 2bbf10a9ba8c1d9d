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

// One factor's tile in shared memory. Its 16-byte chunks are shuffled, so that 8 rows of a column hit 8 sets of banks.
template <typename T, int SIDE, int K, bool ALONG_K>
struct alignas(32) Factor {
  static constexpr bool along_k = ALONG_K;
  static constexpr unsigned length = ALONG_K ? K : SIDE, chunk = 16 / sizeof(T);
  static constexpr unsigned chunks = length / chunk < 8 ? length / chunk : 8;
  T elements[SIDE * K];

  __device__ __forceinline__ T& at(unsigned side, unsigned k) {
    const unsigned row = ALONG_K ? side : k, column = ALONG_K ? k : side;
    return elements[row * length + (column / chunk ^ row / (8 / chunks) % chunks) * chunk + column % chunk];
  }
};

// A product whose factors pass through STAGES tiles of shared memory: each turn fills one and multiplies the oldest.
// DOWN x ACROSS warps interleave over the sums. A lane has row lane / 4 of every 8, and pair lane % 4 of every 8 columns.
template <typename T, int M, int N, int K, bool LEFT_ALONG_K, bool RIGHT_ALONG_K, int DOWN, int ACROSS, int STAGES>
struct Pipeline {
  static constexpr int rows = M / (8 * DOWN), columns = N / (4 * ACROSS), ahead = STAGES - 1;
  struct Stage {
    Factor<T, M, K, LEFT_ALONG_K> left;
    Factor<T, N, K, RIGHT_ALONG_K> right;
  };
  unsigned filling = 0, turns = 0;

  __device__ __forceinline__ static Stage& stage(unsigned number) {
    __shared__ Stage stages[STAGES];
    return stages[number];
  }
  __device__ __forceinline__ T& left(unsigned m, unsigned k) { return stage(filling).left.at(m, k); }
  __device__ __forceinline__ T& right(unsigned k, unsigned n) { return stage(filling).right.at(n, k); }

  // Until the oldest tile has arrived, and nobody reads the one to be filled.
  __device__ __forceinline__ void wait() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" : : "n"(STAGES - 2) : "memory");
#endif
    __syncthreads();
  }

  __device__ __forceinline__ void multiply(float (&sums)[rows][columns]) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" : : : "memory");
#endif
    filling = filling + 1 == STAGES ? 0 : filling + 1;
    if (++turns < STAGES) return;
    const unsigned lane = threadIdx.x % 32, m = threadIdx.x / 32 / ACROSS * 8, n = threadIdx.x / 32 % ACROSS * 8;
    if constexpr (has_tensor_cores<T>) {
      on_tensor_cores(sums, stage(filling), m, n, lane);
    } else {
      in_registers(sums, stage(filling), m + lane / 4, n + lane % 4 * 2);
    }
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
      for (int i = 0; i < rows; i += 2) fragments(a[i / 2], from.left, m + (i + lane / 8 % 2) * 8 * DOWN, k + lane / 16 * 8, lane);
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
        const float a = from.left.at(m + i * 8 * DOWN, k);
        #pragma unroll
        for (int j = 0; j < columns; ++j) sums[i][j] += a * static_cast<float>(from.right.at(n + j / 2 * 8 * ACROSS + j % 2, k));
      }
    }
  }
};
