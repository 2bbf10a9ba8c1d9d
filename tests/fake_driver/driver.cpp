// Stands in for libcuda.so.1, with two cards. It prints each launch of the row sum in small_kernels.py.
// Any other launch is counted. On a stream other than 0, its first argument must equal the stream's handle.
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include <atomic>
#include <vector>

namespace {

constexpr int kInvalidContext = 201, kInvalidHandle = 400, kNotFound = 500;
constexpr int kMultiprocessors = 16, kMajor = 75, kShared = 97;
thread_local std::vector<long> contexts{0};
std::atomic<long> launches;

struct Function {
  long context;
  bool triton, printed;
};

int cuInit(unsigned) { return 0; }
int cuDeviceGetCount(int* count) { return *count = 2, 0; }
int cuDeviceGet(int* device, int number) { return *device = number, 0; }
int cuDeviceGetName(char* name, int, int) { return strcpy(name, "Fake card"), 0; }
int cuDeviceGetAttribute(int* value, int attribute, int) {
  return *value = attribute == kMajor ? 9 : attribute == kMultiprocessors ? 132 : attribute == kShared ? 232448 : 0, 0;
}
int cuDevicePrimaryCtxRetain(long* context, int device) { return *context = 100 + device, 0; }
int cuCtxGetCurrent(long* context) { return *context = contexts.back(), 0; }
int cuCtxPushCurrent(long context) { return contexts.push_back(context), 0; }
int cuCtxPopCurrent(long* context) { return *context = contexts.back(), contexts.pop_back(), 0; }

int cuModuleLoadData(long* module, const char* image) {
  *module = contexts.back();
  return !*module ? kInvalidContext : memcmp(image, "\177ELF", 4) ? kInvalidHandle : 0;
}

int cuModuleGetFunction(Function** function, long module, const char* name) {
  return *function = new Function{module, !strcmp(name, "kernel"), strstr(name, "kernel") != nullptr}, 0;
}

int cuLaunchKernel(Function* function, unsigned grid, unsigned, unsigned, unsigned block, unsigned, unsigned,
                   unsigned shared, long stream, long** at, void** extra) {
  if (function->context != contexts.back() || extra) return kInvalidHandle;
  if (!function->printed) {
    if (stream) sched_yield();  // so that another thread has the chance to overwrite the arguments
    return ++launches, stream && *at[0] != stream ? kInvalidHandle : 0;
  }
  printf("grid %u block %u shared %u stream %ld x %ld y %ld n %d scale %g add %d ", grid, block, shared, stream, *at[0],
         *at[1], *(int*)at[2], *(double*)at[3], *(bool*)at[4]);
  if (function->triton) printf("then %ld %ld %ld %ld\n", *at[5], *at[6], *at[7], *at[8]);
  else printf("dtype %d axes %ld: %ld %ld\n", int(at[1][1]), at[5][0], at[5][1], at[5][2]);
  return 0;
}

}  // namespace

extern "C" long launch_count() { return launches; }

extern "C" int cuGetProcAddress_v2(const char* name, void** function, int, unsigned long, int*) {
#define OFFER(f) if (!strcmp(name, #f)) return *function = (void*)f, 0;
  OFFER(cuInit) OFFER(cuDeviceGetCount) OFFER(cuDeviceGet) OFFER(cuDeviceGetName) OFFER(cuDeviceGetAttribute)
  OFFER(cuDevicePrimaryCtxRetain) OFFER(cuCtxGetCurrent) OFFER(cuCtxPushCurrent) OFFER(cuCtxPopCurrent)
  OFFER(cuModuleLoadData) OFFER(cuModuleGetFunction) OFFER(cuLaunchKernel)
  return *function = nullptr, kNotFound;
}
