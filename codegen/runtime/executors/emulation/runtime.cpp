// Runs CUDA kernels on one CPU thread. Each CUDA thread is a fiber, which runs until it meets a barrier or a shuffle.
//
// Kernels are built with g++'s sanitizers, set to call a function before each access. Those functions are defined
// here, so a bad access is stopped before it happens, and is reported without ending the process.
#include "cuda_emulation.h"
#undef memcpy

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <vector>

dim3 threadIdx(0, 0, 0), blockIdx(0, 0, 0), blockDim, gridDim;

namespace emulation {

namespace {

constexpr unsigned kMostThreads = 1024;
constexpr size_t kStackBytes = 1 << 20;
constexpr int kPoison = 0xff;  // NaN in every float type

struct Region {
  const char *start, *stop;
  bool writable;
  bool holds(const char* at, size_t bytes) const { return at >= start && at <= stop && bytes <= size_t(stop - at); }
};

enum class State { kNew, kReady, kAtShuffle, kAtBarrier, kAtSignal, kDone };

struct Copy {
  void* to;
  char data[16];
  unsigned bytes, group;
};

struct Fiber {
  jmp_buf entry, paused;  // unlike swapcontext, _longjmp makes no system call
  char* stack;
  State state;
  unsigned mask, source;
  uint64_t sent, received;
  std::vector<Copy> copies;  // under way
  unsigned groups;
};

std::vector<Region> regions;
Fiber fibers[kMostThreads];
Fiber* running;  // null in host code
const Launch* current;
jmp_buf scheduler;
bool threads_meet, used_atomic, has_arrived;
unsigned long long met;  // arrivals at the barrier that only some threads have
char fault[200];

[[noreturn]] void leave(State state) {
  running->state = state;
  _longjmp(scheduler, 1);
}

void pause(State state) {
  if (!_setjmp(running->paused)) leave(state);
}

void fail(const char* what) {
  if (!running) return;
  snprintf(fault, sizeof fault, "%s, in thread %u of block %u", what, threadIdx.x, blockIdx.x);
  leave(State::kDone);
}

void fiber_main() {
  if (!_setjmp(running->entry)) leave(State::kNew);
  current->body(current->closure);
  leave(State::kDone);
}

bool create(Fiber& fiber) {
  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (stack == MAP_FAILED) return false;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack = static_cast<char*>(stack);
  context.uc_stack.ss_size = kStackBytes - (&fiber - fibers) % 64 * 320;  // spreads the stacks over the cache
  makecontext(&context, fiber_main, 0);
  running = &fiber;
  if (!_setjmp(scheduler)) setcontext(&context);
  running = nullptr;
  return true;
}

void resume(unsigned thread) {
  running = &fibers[thread];
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(running->state == State::kNew ? running->entry : running->paused, 1);
  running = nullptr;
}

// Runs one warp until each of its lanes has ended or waits at a barrier.
void run_warp(unsigned first, unsigned lanes, bool backwards) {
  Fiber* warp = fibers + first;
  for (;;) {
    unsigned shuffling = 0, waiting = 0;
    for (unsigned i = 0; i < lanes && !*fault; ++i) {
      const unsigned lane = backwards ? lanes - 1 - i : i;
      if (warp[lane].state <= State::kReady) resume(first + lane);
      shuffling |= unsigned(warp[lane].state == State::kAtShuffle) << lane;
      waiting |= unsigned(warp[lane].state == State::kAtBarrier || warp[lane].state == State::kAtSignal) << lane;
    }
    if (!shuffling || *fault) return;
    for (unsigned lane = 0; lane < lanes; ++lane) {
      Fiber& fiber = warp[lane];
      if (fiber.state != State::kAtShuffle) continue;
      if (fiber.mask & waiting || !(fiber.mask >> lane & 1))
        snprintf(fault, sizeof fault, "a shuffle's mask is not the lanes that reach it, in block %u", blockIdx.x);
      const bool has_source = fiber.source < 32 && (shuffling & fiber.mask) >> fiber.source & 1;
      fiber.received = has_source ? warp[fiber.source].sent : ~0ull;
      fiber.state = State::kReady;
    }
  }
}

void run_block(bool backwards) {
  const unsigned threads = current->threads, warps = (threads + 31) / 32;
  memset(current->shared, kPoison, current->end - current->shared);
  for (Fiber* fiber = fibers; fiber < fibers + threads; ++fiber) fiber->state = State::kNew, fiber->copies.clear();
  met = 0;
  const auto wake = [&](State state) {
    bool any = false;
    for (Fiber* fiber = fibers; fiber < fibers + threads; ++fiber)
      if (fiber->state == state) fiber->state = State::kReady, any = true;
    return any;
  };
  for (bool waiting = true; waiting && !*fault;) {
    has_arrived = false;
    for (unsigned i = 0; i < warps; ++i) {
      const unsigned first = 32 * (backwards ? warps - 1 - i : i);
      run_warp(first, min(threads - first, 32u), backwards);
    }
    const bool has_signals = wake(State::kAtSignal);
    if (has_signals && !has_arrived && !*fault)
      snprintf(fault, sizeof fault, "a thread waits for a signal that never comes, in block %u", blockIdx.x);
    waiting = has_signals || wake(State::kAtBarrier);
  }
}

void run_grid(bool backwards) {
  for (unsigned i = 0; i < current->blocks && !*fault; ++i) {
    blockIdx.x = backwards ? current->blocks - 1 - i : i;
    run_block(backwards);
  }
}

std::vector<char> save_writable() {
  std::vector<char> saved;
  for (const Region& region : regions)
    if (region.writable) saved.insert(saved.end(), region.start, region.stop);
  return saved;
}

void restore_writable(const char* saved) {
  for (const Region& region : regions) {
    if (!region.writable) continue;
    memcpy(const_cast<char*>(region.start), saved, region.stop - region.start);
    saved += region.stop - region.start;
  }
}

[[gnu::noinline]] void check_regions(const char* at, size_t bytes, bool writes) {
  for (const Region& region : regions)
    if (region.holds(at, bytes) && (region.writable || !writes)) return;
  if (Region{current->shared, current->end}.holds(at, bytes)) {
    threads_meet = true;
    return;
  }
  const char* closure = static_cast<const char*>(current->closure);
  for (const Region& constants : {Region{closure, closure + current->closure_bytes}, {current->image, current->end}})
    if (!writes && constants.holds(at, bytes)) return;
  char what[60];
  snprintf(what, sizeof what, "a %s of %zu bytes is out of bounds", writes ? "write" : "read", bytes);
  fail(what);
}

// Most accesses are to a thread's own registers, which lie on its stack.
[[gnu::always_inline]] inline void check(const void* address, size_t bytes, bool writes) {
  const char* at = static_cast<const char*>(address);
  if (running && !Region{running->stack, running->stack + kStackBytes}.holds(at, bytes))
    check_regions(at, bytes, writes);
}

}  // namespace

// Threads that can meet run twice, in opposite orders: with a barrier missing, one order alone may well be right.
const char* run(const Launch& launch) {
  if (launch.threads < 1 || launch.threads > kMostThreads || launch.blocks < 1 || launch.blocks > INT32_MAX)
    return "the grid or the block has a size that CUDA refuses";
  for (unsigned thread = 0; thread < launch.threads; ++thread)
    if (!fibers[thread].stack && !create(fibers[thread])) return "there is no memory for the threads' stacks";
  current = &launch;
  blockDim = launch.threads, gridDim = launch.blocks;
  *fault = threads_meet = used_atomic = false;
  const std::vector<char> before = save_writable();
  run_grid(false);
  if (threads_meet && !used_atomic && !*fault) {
    const std::vector<char> forwards = save_writable();
    restore_writable(before.data());
    run_grid(true);
    if (!*fault && save_writable() != forwards)
      return "the result depends on the order of the warps: a barrier is missing";
  }
  return *fault ? fault : nullptr;
}

void barrier() {
  threads_meet = true;
  pause(State::kAtBarrier);
}

uint64_t shuffle(unsigned mask, uint64_t value, unsigned lane) {
  running->mask = mask, running->sent = value, running->source = lane;
  pause(State::kAtShuffle);
  return running->received;
}

void arrive(unsigned long long& count) { ++count, has_arrived = true; }

void await(const unsigned long long& count, unsigned long long least) {
  while (count < least) pause(State::kAtSignal);
}

void barrier_of(unsigned threads) {
  const unsigned long long all = (met / threads + 1) * threads;
  arrive(met), pause(State::kAtSignal), await(met, all);  // the last to arrive stays with its warp
}

// A copy spoils its target at once, and fills it as late as it may. So a reader that is early or late gets NaN.
void start_copy(void* to, const void* from, size_t bytes) {
  Copy copy{to, {}, unsigned(bytes), running->groups};
  if ((uintptr_t(to) | uintptr_t(from)) % bytes) fail("an access is misaligned");
  if (from) check(from, bytes, false), memcpy(copy.data, from, bytes);
  check(to, bytes, true), memset(to, kPoison, bytes);
  running->copies.push_back(copy);
}

void commit_copies() { ++running->groups; }

void await_copies(unsigned groups) {
  auto copy = running->copies.begin();
  for (; copy != running->copies.end() && running->groups - copy->group > groups; ++copy) memcpy(copy->to, copy->data, copy->bytes);
  running->copies.erase(running->copies.begin(), copy);
}

void note_atomic() { used_atomic = true; }  // the order of additions then changes the rounding

void* copy(void* to, const void* from, size_t bytes) {
  check(from, bytes, false);
  check(to, bytes, true);
  return memcpy(to, from, bytes);
}

uint16_t narrow(double value, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1, infinity = (2 * bias + 1) << fraction_bits;
  if (value != value) return 0x7fff;
  const int exponent = min(max(ilogb(value), 1 - bias), bias + 1);
  // The leading 1 of a normal number carries into the exponent's field.
  const double bits = ((exponent + bias - 1) << fraction_bits) + rint(ldexp(fabs(value), fraction_bits - exponent));
  return (signbit(value) ? 0x8000 : 0) | int(min(bits, double(infinity)));
}

float widen(uint16_t bits, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1, one = 1 << fraction_bits;
  const int exponent = (bits & 0x7fff) >> fraction_bits, fraction = bits & (one - 1);
  const double scale = __builtin_bit_cast(double, uint64_t(1023 + max(exponent, 1) - bias - fraction_bits) << 52);
  const float finite = (fraction + (exponent ? one : 0)) * scale;
  const float size = exponent <= 2 * bias ? finite : fraction ? NAN : INFINITY;
  return bits & 0x8000 ? -size : size;
}

extern "C" {

void emulation_forget_regions() { regions.clear(); }
void emulation_allow(const char* start, size_t bytes, bool writable) {
  regions.push_back({start, start + bytes, writable});
}

#define CHECK_ACCESSES(bytes)                                                      \
  void __asan_load##bytes##_noabort(const void* at) { check(at, bytes, false); }   \
  void __asan_store##bytes##_noabort(const void* at) { check(at, bytes, true); }
CHECK_ACCESSES(1)
CHECK_ACCESSES(2)
CHECK_ACCESSES(4)
CHECK_ACCESSES(8)
CHECK_ACCESSES(16)
void __asan_loadN_noabort(const void* at, size_t bytes) { check(at, bytes, false); }
void __asan_storeN_noabort(const void* at, size_t bytes) { check(at, bytes, true); }
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char*) {}
void __asan_after_dynamic_init() {}
void __ubsan_handle_type_mismatch_v1() { fail("an access is misaligned"); }
void __ubsan_handle_out_of_bounds() { fail("an array's subscript is out of bounds"); }
void __ubsan_handle_divrem_overflow() { fail("an integer is divided by zero, or the least one by -1"); }

}  // extern "C"

}  // namespace emulation
