// The sides of a tensor, or a place in it. The one with unit stride comes first.
struct Sides { int at[4]; };

// A tensor whose tiles are boxes of 128 bytes along side 0, and `height` elements along side ROW.
template <typename T, int ROW>
struct Boxes {
  T* data;
  Sides sizes, strides;
  unsigned long long descriptor;

  // Called by whole warps, of which one `writes` the descriptor: to `draft` in shared memory, and from there to `room`.
  __device__ __forceinline__ void describe(bool writes, unsigned* draft, unsigned char* room, int height) {
    descriptor = (reinterpret_cast<unsigned long long>(room) + 127) / 128 * 128;
#if HAS_COPY_ENGINE
    if (!writes) return;
    const unsigned at = __cvta_generic_to_shared(draft);
    draft[threadIdx.x % 32] = 0;
    __syncwarp();
    if (threadIdx.x % 32 == 0) {
#define DESCRIBE(field, bits, operands, ...) \
      asm volatile("tensormap.replace.tile." field ".shared::cta.b1024." bits " [%0], " operands ";" : : "r"(at), __VA_ARGS__ : "memory")
#define DESCRIBE_SIDE(side) \
      DESCRIBE("box_dim", "b32", #side ", %1", "r"(side == 0 ? 128 / int(sizeof(T)) : side == ROW ? height : 1)); \
      DESCRIBE("global_dim", "b32", #side ", %1", "r"(sizes.at[side])); \
      DESCRIBE("element_stride", "b32", #side ", %1", "r"(1))
#define DESCRIBE_STRIDE(side) DESCRIBE("global_stride", "b64", #side ", %1", "l"(1ull * strides.at[side + 1] * sizeof(T)))
      DESCRIBE("global_address", "b64", "%1", "l"(__cvta_generic_to_global(data)));
      DESCRIBE("rank", "b32", "%1", "n"(3));
      DESCRIBE_SIDE(0); DESCRIBE_SIDE(1); DESCRIBE_SIDE(2); DESCRIBE_SIDE(3);
      DESCRIBE_STRIDE(0); DESCRIBE_STRIDE(1); DESCRIBE_STRIDE(2);
      DESCRIBE("elemtype", "b32", "%1", "n"(int(sizeof(T)) - 1));
      DESCRIBE("interleave_layout", "b32", "%1", "n"(0));
      DESCRIBE("swizzle_mode", "b32", "%1", "n"(3));
      DESCRIBE("fill_mode", "b32", "%1", "n"(0));
    }
    __syncwarp();
    asm volatile("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;"
                 "fence.proxy.tensormap::generic.acquire.gpu [%0], 128; cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
                 : : "l"(descriptor), "r"(at) : "memory");
    __syncwarp();
#endif
  }

  // The element so far from the corner, and how many more its row has. Outside the tensor that is 0 or less.
  __device__ __forceinline__ T* element(Sides corner, int row, int column, int& left) const {
    corner.at[0] += column, corner.at[ROW] += row;
    long long offset = 0;
    left = sizes.at[0] - corner.at[0];
    #pragma unroll
    for (int side = 0; side < 4; ++side) {
      offset += 1ll * corner.at[side] * strides.at[side];
      left = corner.at[side] >= 0 && corner.at[side] < sizes.at[side] ? left : 0;
    }
    return data + offset;
  }

  // The copy engine counts the bytes on the signal. Without it, the loading threads copy.
  template <typename Tile, typename Arrivals>
  __device__ __forceinline__ void fetch(Tile& tile, Sides corner, Arrivals& signal) const {
#if HAS_COPY_ENGINE
    #pragma unroll
    for (int column = 0; column < Tile::length; column += Tile::width) {
      asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], [%6];"
                   : : "r"(unsigned(__cvta_generic_to_shared(tile.elements + column * Tile::height))), "l"(descriptor),
                   "r"(corner.at[0] + column), "r"(corner.at[1]), "r"(corner.at[2]), "r"(corner.at[3]), "r"(signal.address()) : "memory");
    }
#else
    for (int at = threadIdx.x % 128 * Tile::chunk; at < Tile::height * Tile::length; at += 128 * Tile::chunk) {
      int row = at / Tile::length, column = at % Tile::length, left;
      const T* from = element(corner, row, column, left);
      auto* to = Tile::along_k ? &tile.at(row, column) : &tile.at(column, row);
      if (left <= 0 || left >= Tile::chunk) copy_async<Tile::chunk>(*to, left > 0 ? from : data, left > 0);
      else for (int next = 0; next < Tile::chunk; ++next) to[next] = next < left ? from[next] : T(0.0f);
    }
#endif
  }
};

// Starts a 64 x 32 times 32 x 128 product of float8s, whose sums have fewer bits than float32.
#define BYTES_TYPED(types) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k32.f32." types " {" GROUP_TO_59 ",%60,%61,%62,%63,%64,%65}, %0, %1, %66, 1, 1;" \
               : "+l"(left), "+l"(right), GROUP_64(0) : "n"(int(ADDS)) : "memory")
template <bool ADDS, int LEFT, int RIGHT>
__device__ __forceinline__ void group_mma_of_bytes(float* upper, float* lower, Float8<LEFT>*, Float8<RIGHT>*, unsigned long long left, unsigned long long right) {
#if HAS_COPY_ENGINE
  if constexpr (LEFT == 4 && RIGHT == 4) BYTES_TYPED("e4m3.e4m3");
  else if constexpr (LEFT == 4) BYTES_TYPED("e4m3.e5m2");
  else if constexpr (RIGHT == 4) BYTES_TYPED("e5m2.e4m3");
  else BYTES_TYPED("e5m2.e5m2");
#endif
}

// The tiles of a product, on their way from the copy engine to the tensor cores, and on from those.
template <typename Left, typename Right, int STAGES, int RESULT_BYTES>
struct Channel {
  static constexpr unsigned workers = 256, loaders = HAS_COPY_ENGINE ? 1 : 128;
  struct Memory {
    struct { Left left; Right right; } stages[STAGES];
    unsigned char result[RESULT_BYTES + 128];  // and the draft of its descriptor
    unsigned draft[32];
  };
  Relay<STAGES, loaders> relay;
  unsigned running = STAGES;  // the stage that a product still reads

  __device__ __forceinline__ static Memory& memory() { return *reinterpret_cast<Memory*>(shared_memory<sizeof(Memory)>()); }

  // With the copy engine, the first of the loading warps does all their work.
  __device__ __forceinline__ bool start_loading() { return relay.start_loading(), !HAS_COPY_ENGINE || threadIdx.x < workers + 32; }
  __device__ __forceinline__ void start_working() { relay.start_working(); }
  __device__ __forceinline__ void stop_working() {
#if HAS_COPY_ENGINE
    asm volatile("cp.async.bulk.wait_group 0;" : : : "memory");
#endif
  }

  template <typename Tensor>
  __device__ __forceinline__ void describe(Tensor& boxes, unsigned char* room, int height) {
    unsigned* draft = threadIdx.x < workers ? reinterpret_cast<unsigned*>(memory().result + RESULT_BYTES) : memory().draft;
    boxes.describe(threadIdx.x % workers < 32, draft, room, height);
  }

  template <typename A, typename B>
  __device__ __forceinline__ void produce(const A& left, Sides left_corner, const B& right, Sides right_corner) {
    auto& full = relay.signals().full[relay.stage];
    if (threadIdx.x < workers + loaders) {
      relay.await_empty();
#if HAS_COPY_ENGINE
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" : : "r"(full.address()), "n"(sizeof(Left) + sizeof(Right)) : "memory");
#endif
      left.fetch(memory().stages[relay.stage].left, left_corner, full);
      right.fetch(memory().stages[relay.stage].right, right_corner, full);
#if !HAS_COPY_ENGINE
      full.arrive_with_copies();
#endif
    }
    relay.turn();
  }

  template <int COLUMNS>
  __device__ __forceinline__ void consume(float (&sums)[2][COLUMNS]) {
    relay.await_full();
    auto& [left, right] = memory().stages[relay.stage];
    if constexpr (!HAS_COPY_ENGINE) {
      multiply_without_groups<8, 1>(sums, left, right), relay.release(relay.stage);
    } else if constexpr (sizeof(left.elements[0]) == 1) {  // each turn's total is added in float32
      float part[2][COLUMNS];
      const unsigned long long lefts = left.described(threadIdx.x / 128 * 64), rights = right.described(0);
      start_products();
      group_mma_of_bytes<false>(part[0], part[1], left.elements, right.elements, lefts, rights);
      #pragma unroll
      for (int k = 32; k < Left::length; k += 32) {
        group_mma_of_bytes<true>(part[0], part[1], left.elements, right.elements, moved(lefts, left.step(0, k)), moved(rights, right.step(0, k)));
      }
      commit_products(), settle<8>(part), relay.release(relay.stage);
      #pragma unroll
      for (int i = 0; i < 2 * COLUMNS; ++i) sums[i / COLUMNS][i % COLUMNS] += part[i / COLUMNS][i % COLUMNS];
    } else {
      multiply_in_groups<8, true>(sums, left, right), await_products<1>();
      if (running < STAGES) relay.release(running);
      running = relay.stage;
    }
    relay.turn();
  }

  template <int COLUMNS>
  __device__ __forceinline__ void drain(float (&sums)[2][COLUMNS]) {
    settle<8>(sums);
    if (running < STAGES) relay.release(running);
    running = STAGES;
  }

  // The values lie as sums do. The copy engine takes them from shared memory while the next product runs.
  template <bool ALONG_N, typename T, int ROW, int COLUMNS>
  __device__ __forceinline__ void put(const Boxes<T, ROW>& to, Sides corner, float (&values)[2][COLUMNS]) {
    const int m = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, n = threadIdx.x % 4 * 2;
#if HAS_COPY_ENGINE
    using Tile = Factor<T, 128, 4 * COLUMNS, ALONG_N>;
    Tile& tile = *reinterpret_cast<Tile*>(memory().result);
    asm volatile("cp.async.bulk.wait_group.read 0;" : : : "memory");
    relay.meet();
    #pragma unroll
    for (int i = 0; i < 2 * COLUMNS; i += 2) {
      const float* pair = &values[i / COLUMNS][i % COLUMNS];
      const int row = m + i / COLUMNS * 8, column = n + i % COLUMNS * 4;
      if constexpr (ALONG_N) reinterpret_cast<unsigned&>(tile.at(row, column)) = packed_pair<T>(pair[0], pair[1]);
      else tile.at(row, column) = T(pair[0]), tile.at(row, column + 1) = T(pair[1]);
    }
    show_stores(), relay.meet();
    if (threadIdx.x > 0) return;
    #pragma unroll
    for (int column = 0; column < Tile::length; column += Tile::width) {
      asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];"
                   : : "l"(to.descriptor), "r"(corner.at[0] + column), "r"(corner.at[1]), "r"(corner.at[2]), "r"(corner.at[3]),
                   "r"(unsigned(__cvta_generic_to_shared(tile.elements + column * Tile::height))) : "memory");
    }
    asm volatile("cp.async.bulk.commit_group;" : : : "memory");
#else
    #pragma unroll
    for (int i = 0; i < 2 * COLUMNS; ++i) {
      int row = m + i / COLUMNS * 8, column = n + i % COLUMNS / 2 * 8 + i % 2, left;
      T* place = to.element(corner, ALONG_N ? row : column, ALONG_N ? column : row, left);
      if (left > 0) *place = T(values[i / COLUMNS][i % COLUMNS]);
    }
#endif
  }
};
