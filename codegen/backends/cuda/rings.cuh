// The tiles of one tensor in shared memory, of which the latest are still being filled.
template <typename T, int ROWS, int COLUMNS, int STAGES, int LAG = 0>
struct Ring {
  unsigned char* memory;
  unsigned stage = 0;

  __device__ __forceinline__ void turn() { stage = stage + 1 == STAGES ? 0 : stage + 1; }
  template <bool ALONG_K>
  __device__ __forceinline__ auto& tile(bool before = false) {
    return reinterpret_cast<Factor<T, ALONG_K ? ROWS : COLUMNS, ALONG_K ? COLUMNS : ROWS, ALONG_K>*>(memory)[before ? (stage ? stage : STAGES) - 1 : stage];
  }
  __device__ __forceinline__ T& at(unsigned row, unsigned column) {
    return ROWS == 1 ? tile<true>().elements[column] : tile<true>().further(row % 8, column, row & ~7u);
  }
  __device__ __forceinline__ T& to_fill(unsigned row, unsigned column) { return tile<true>(LAG).at(row, column); }
};

// A left factor in registers, where it lies as the sums of a product do.
template <typename T, int ROWS, int COLUMNS>
struct Fragments {
  static constexpr bool along_k = true, in_registers = true;
  unsigned pairs[ROWS][COLUMNS / 2];

  __device__ __forceinline__ void as_left(unsigned (&to)[4], int i, unsigned, unsigned k) const {
    #pragma unroll
    for (int at = 0; at < 4; ++at) to[at] = pairs[i + at % 2][k / 8 + at / 2];
  }
};

template <typename T, bool ALONG_K, int... SHAPE>
__device__ __forceinline__ auto& left_factor(Ring<T, SHAPE...>& ring) { return ring.template tile<ALONG_K>(); }
template <typename T, bool ALONG_K, int ROWS, int COLUMNS>
__device__ __forceinline__ auto left_factor(float (&values)[ROWS][COLUMNS]) {
  Fragments<T, ROWS, COLUMNS> made;
  #pragma unroll
  for (int i = 0; i < ROWS * COLUMNS; i += 2) {
    made.pairs[i / COLUMNS][i % COLUMNS / 2] = packed_pair<T>(values[i / COLUMNS][i % COLUMNS], values[i / COLUMNS][i % COLUMNS + 1]);
  }
  return made;
}

// Starts a product whose rows the warps share. Its left factor is a ring or an array. `settle` waits for it.
template <int WARPS, bool ADDS, bool LEFT_ALONG_K, bool RIGHT_ALONG_K, int ROWS, int COLUMNS, typename Left, typename T, int... SHAPE>
__device__ __forceinline__ void multiply(float (&sums)[ROWS][COLUMNS], Left& left, Ring<T, SHAPE...>& right) {
  auto&& factor = left_factor<T, LEFT_ALONG_K>(left);
  if constexpr (has_warp_groups && WARPS % 4 == 0) {
    multiply_in_groups<WARPS, ADDS>(sums, factor, right.template tile<RIGHT_ALONG_K>());
  } else {
    #pragma unroll
    for (int i = 0; i < ROWS * COLUMNS * !ADDS; ++i) sums[i / COLUMNS][i % COLUMNS] = 0;
    multiply_in_warps<WARPS, 1>(sums, factor, right.template tile<RIGHT_ALONG_K>());
  }
}
