// Hopper's copy engine, with descriptors that a kernel writes itself. Those take CUDA 12.5.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1205
#define HAS_COPY_ENGINE 1
#else
#define HAS_COPY_ENGINE 0
#endif

// Counts arrivals in shared memory. A round ends with each COUNT of them.
template <unsigned COUNT>
struct Signal {
  unsigned long long state;
#if HAS_COPY_ENGINE
  __device__ __forceinline__ unsigned address() { return __cvta_generic_to_shared(this); }
  __device__ __forceinline__ void start() {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.proxy.async.shared::cta;" : : "r"(address()), "n"(COUNT) : "memory");
  }
  __device__ __forceinline__ void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" : : "r"(address()) : "memory"); }
  __device__ __forceinline__ void arrive_with_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" : : "r"(address()) : "memory");
  }
  __device__ __forceinline__ void await(unsigned rounds) {
    for (unsigned done = 0; !done;) {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(done) : "r"(address()), "r"(~rounds & 1) : "memory");
    }
  }
#elif defined(__CUDACC__)
  __device__ __forceinline__ void start() { state = 0; }
  __device__ __forceinline__ void arrive() { __threadfence_block(), atomicAdd(&state, 1); }
  __device__ __forceinline__ void await(unsigned rounds) {
    while (*static_cast<volatile unsigned long long*>(&state) < 1ull * rounds * COUNT) {}
    __threadfence_block();
  }
#else
  void start() { state = 0; }
  void arrive() { emulation::arrive(state); }
  void await(unsigned rounds) { emulation::await(state, 1ull * rounds * COUNT); }
#endif
#if !HAS_COPY_ENGINE
  __device__ __forceinline__ void arrive_with_copies() { commit_copies(), await_own_copies<0>(), arrive(); }
#endif
};

// Hands stages of shared memory from a group of loading warps to the 8 that work, and back. Neither side waits for the
// other while some of the STAGES are full, and some empty.
template <int STAGES, int LOADERS>
struct Relay {
  static constexpr unsigned workers = 256;
  // Beside the copy engine, one lane releases a stage for its warp. Other stages are read by threads, and each answers for itself.
  static constexpr bool by_warps = LOADERS == 1;
  struct Signals {
    Signal<LOADERS> full[STAGES];
    Signal<by_warps ? workers / 32 : workers> empty[STAGES];
  };
  unsigned stage = 0, round = 0;

  __device__ __forceinline__ static Signals& signals() {
    __shared__ Signals own;
    return own;
  }
  __device__ __forceinline__ Relay() {
    if (threadIdx.x < STAGES) signals().full[threadIdx.x].start(), signals().empty[threadIdx.x].start();
    __syncthreads();
  }

  // The loading warps give their registers to the others.
  __device__ __forceinline__ void start_loading() {
#if HAS_COPY_ENGINE
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
#endif
  }
  __device__ __forceinline__ void start_working() {
#if HAS_COPY_ENGINE
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
#endif
  }

  __device__ __forceinline__ void turn() { if (++stage == STAGES) stage = 0, ++round; }
  __device__ __forceinline__ void await_empty() { signals().empty[stage].await(round); }
  __device__ __forceinline__ void await_full() { signals().full[stage].await(round + 1); }
  __device__ __forceinline__ void send() { signals().full[stage].arrive_with_copies(), turn(); }
  __device__ __forceinline__ void release(unsigned number) {
    if constexpr (by_warps) __syncwarp();
    if (!by_warps || threadIdx.x % 32 == 0) signals().empty[number].arrive();
  }
  __device__ __forceinline__ void release() { release(stage), turn(); }
  __device__ __forceinline__ void stop_loading() { commit_copies(), await_own_copies<0>(); }

  // A barrier of the workers alone.
  __device__ __forceinline__ void meet() {
#ifdef __CUDACC__
    asm volatile("bar.sync 1, 256;" : : : "memory");
#else
    emulation::barrier_of(workers);
#endif
  }
};

// As `await_copies` and `across_threads`, among the workers of a relay.
template <bool AFTER_STORES, typename Workers>
__device__ __forceinline__ void await_copies_of(Workers& relay) {
  await_own_copies<0>();
  if constexpr (AFTER_STORES) show_stores();
  relay.meet();
}

template <typename Combine, int BITS, typename Workers, typename T>
__device__ __forceinline__ T across_workers(Workers& relay, T x) {
  __shared__ T parts[Workers::workers];
  parts[threadIdx.x] = across_threads<Combine, BITS % 32, 32>(x);
  relay.meet();
  x = parts[threadIdx.x % 32];
  #pragma unroll
  for (int warp = 32; warp < Workers::workers; warp += 32) x = Combine::of(x, parts[warp + threadIdx.x % 32]);
  relay.meet();
  return x;
}
