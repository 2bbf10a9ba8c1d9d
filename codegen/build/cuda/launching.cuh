// Sorts a group's axes by stride, if it may, and merges neighbours wherever every tensor allows.
inline void merge(Size& group, List<Tensor*> tensors, bool sort = true) {
  if (failed()) return;
  const auto strides = [](const Tensor* tensor) { return tensor->view.strides + tensor->group_axis; };
  Order order;
  for (int axis = 0; axis < group.axes && group.value; ++axis)
    if (group.shape[axis] != 1) order.at[order.count++] = axis;
  for (const Tensor* tensor : tensors) {
    bool leads = sort && tensor->present;
    for (int at = 0; at < order.count; ++at) leads = leads && strides(tensor)[order.at[at]];
    if (!leads) continue;
    sort_axes(order, strides(tensor));
    break;
  }
  group.size.at[0] = group.value;
  for (int at = 0; at < order.count; ++at) {
    const int axis = order.at[at];
    bool joins = at > 0;
    for (const Tensor* tensor : tensors)
      if (joins && tensor->present)
        joins = tensor->group_stride[group.rank - 1] == strides(tensor)[axis] * group.shape[axis];
    if (!joins && group.rank == 8) return fail("%s has over 8 axes that do not merge", group.name);
    if (!joins) group.size.at[group.rank++] = 1;
    group.size.at[group.rank - 1] *= group.shape[axis];
    for (Tensor* tensor : tensors)
      if (tensor->present) tensor->group_stride.at[group.rank - 1] = strides(tensor)[axis];
  }
  group.size.rank = group.rank = int(most(group.rank, 1));
  for (Tensor* tensor : tensors) tensor->group_stride.rank = group.rank;
}

// Whether those that are present have this dtype.
inline bool all_are(codegen_dtype dtype, List<const Tensor*> tensors) {
  for (const Tensor* tensor : tensors)
    if (tensor->present && tensor->view.dtype != dtype) return false;
  return true;
}

// The dtype that those which are present share, or -1.
inline int shared_dtype(List<const Tensor*> tensors) {
  for (codegen_dtype dtype : kFloats)
    if (all_are(dtype, tensors)) return dtype;
  return -1;
}

// The dtype if the buffers have it too, or else -1. A stored factor may be wider than the tensors, or narrower.
inline int shared_with(int dtype, List<Buffer> buffers) {
  for (const Buffer& buffer : buffers)
    if (buffer.data && buffer.dtype != dtype) return -1;
  return dtype;
}

inline int64_t gcd(List<int64_t> numbers) {
  int64_t found = 0;
  for (int64_t number : numbers) {
    for (int64_t rest = 0; number != 0; found = number, number = rest) rest = found % number;
  }
  return magnitude(found);
}

// How many neighbours along a declared axis, up to 8, each row can move as one aligned access.
inline int64_t vector_of(const Tensor& tensor, int axis) {
  if (!tensor.present) return 8;
  const Parts& parts = tensor.group_stride;
  const bool is_run = axis == tensor.group_axis ? parts.rank == 1 && parts[0] == 1 : tensor.stride[axis] == 1;
  int64_t length = is_run && tensor.address % least(16, 8 * kItemBytes[tensor.view.dtype]) == 0 ? 8 : 1;
  for (int other = 0; other < tensor.axes; ++other) length = gcd({length, other == axis ? 0 : tensor.stride[other]});
  for (int part = 0; axis != tensor.group_axis && part < parts.rank; ++part) length = gcd({length, parts[part]});
  return length;
}

inline int64_t cdiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

inline int64_t bit_length(int64_t number) { return number < 1 ? 0 : 1 + bit_length(number / 2); }

inline int64_t power_below(int64_t number) { return number < 2 ? 1 : 2 * power_below(number / 2); }

inline int64_t power_above(int64_t number) { return number < 2 ? 1 : 2 * power_below(number - 1); }

// The largest block up to `limit` that leaves few lanes idle along an axis of that size.
inline int64_t fit(int64_t size, int64_t limit, int64_t floor) {
  int64_t block = least(power_below(limit), power_above(size));
  while (block > floor && 6 * (cdiv(size, block) * block - size) > size) block /= 2;
  return block;
}

inline int64_t largest(List<int64_t> numbers) {
  int64_t found = 0;
  for (int64_t number : numbers) found = most(found, number);
  return found;
}

// Of a number that shares no factor with the modulus.
inline int64_t modular_inverse(int64_t number, int64_t modulus) {
  const int64_t rest = (number % modulus + modulus) % modulus;
  return rest < 2 ? rest : modulus - int64_t((__int128(modular_inverse(modulus, rest)) * modulus - 1) / rest);
}

inline int64_t of_the_card(Plan& plan, cudaDeviceAttr attribute) {
  int device = 0, count = 1;
  cudaError_t error = cudaGetDevice(&device);
  if (error == cudaSuccess) error = cudaDeviceGetAttribute(&count, attribute, device);
  if (error != cudaSuccess && !failed()) plan.failure = CODEGEN_LAUNCH_FAILED, fail("no GPU answers: %s", cudaGetErrorString(error));
  return count;
}

inline int64_t multiprocessors(Plan& plan) { return of_the_card(plan, cudaDevAttrMultiProcessorCount); }

inline int64_t shared_bytes(Plan& plan) { return of_the_card(plan, cudaDevAttrMaxSharedMemoryPerBlockOptin); }

inline int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return int64_t(uint64_t(a) * uint64_t(b));
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

// With it, a kernel divides a 32-bit position by the size in one multiplication.
inline int64_t inverse_of(int64_t size) { return floor_quotient(int64_t(1) << 62, size) + 1; }

inline int64_t floor_remainder(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  return a % b != 0 && (a < 0) != (b < 0) ? a % b + b : a % b;
}

inline int64_t shifted_left(int64_t a, int64_t count) { return uint64_t(count) < 64 ? int64_t(uint64_t(a) << count) : 0; }

inline int64_t shifted_right(int64_t a, int64_t count) { return a >> (uint64_t(count) < 64 ? count : 63); }

inline double float_remainder(double a, double b) {
  const double rest = ::fmod(a, b);
  return rest == 0 ? ::copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

inline double float_quotient(double a, double b) {
  const double rest = ::fmod(a, b);
  return b == 0 ? a / b : ::rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
}

inline double float_least(double a, double b) { return a < b || a != a ? a : b; }

inline double float_most(double a, double b) { return a > b || a != a ? a : b; }

inline double inverse_root(double a) { return 1 / ::sqrt(a); }

// By Newton's method on log(erfc(y)).
inline double inverse_erf(double a) {
  const double size = ::fabs(a), slope = 0.886226925452758;
  double y = slope * ::sqrt(-::log1p(-size * size));
  for (int turn = 0; turn < 5 && size < 1; ++turn) {
    const double gap = size < 0.5 ? size - ::erf(y) : ::erfc(y) - (1 - size);
    y += ::log1p(gap / (1 - size)) * ::erfc(y) * ::exp(y * y) * slope;
  }
  return ::copysign(y, a);
}

inline int64_t saturated(double a) {
  return a != a ? 0 : a >= 0x1p63 ? INT64_MAX : a <= -0x1p63 ? INT64_MIN : int64_t(a);
}

// In bytes from a tensor's address.
struct Reach {
  int64_t start, stop;
};

// With a period, without the axes that step by whole periods.
inline Reach reach_of(const codegen_tensor& view, int64_t period = 0) {
  Reach reach = {0, kItemBytes[view.dtype]};
  for (int axis = 0; axis < view.rank; ++axis) {
    const int64_t step = view.strides[axis] * kItemBytes[view.dtype];
    if (!period || step % period) (step < 0 ? reach.start : reach.stop) += (view.shape[axis] - 1) * step;
  }
  return reach;
}

// Two tensors are apart if their bytes are, or if they keep apart within some period, as two columns of a matrix do.
inline bool apart(const Tensor& a, const Tensor& b) {
  const int64_t gap = b.address - a.address;
  Reach one = reach_of(a.view), other = reach_of(b.view);
  if (gap <= one.start - other.stop || gap >= one.stop - other.start) return true;
  for (const codegen_tensor* view : {&a.view, &b.view})
    for (int axis = 0; axis < view->rank; ++axis) {
      const int64_t period = magnitude(view->strides[axis]) * kItemBytes[view->dtype];
      one = reach_of(a.view, period), other = reach_of(b.view, period);
      const int64_t shift = floor_remainder(gap + other.start - one.start, period);
      if (one.stop - one.start <= shift && shift <= period - (other.stop - other.start)) return true;
    }
  return false;
}

inline bool overlaps_itself(const codegen_tensor& view) {
  const Order order = order_in_memory(view);
  int64_t reach = 0;
  for (int at = order.count; at--;) {
    const int64_t size = view.shape[order.at[at]], stride = magnitude(view.strides[order.at[at]]);
    if (size > 1 && stride <= reach) return true;
    reach += (size - 1) * stride;
  }
  return false;
}

inline void check_arena(const Arena& arena, const char* name) {
  if (arena.used > (arena.data ? arena.bytes : 0))
    fail("%s must hold %zu bytes, but holds %zu", name, arena.used, arena.data ? arena.bytes : 0);
  if (arena.used && reinterpret_cast<uintptr_t>(arena.data) % 16) fail("%s must start on 16 bytes", name);
}

// Whether the call is sound and kernels are to be chosen.
inline bool ready(const Plan& plan) {
  if (plan.task != Task::kLaunch || failed()) return plan.task == Task::kMeasure && !failed();
  check_arena(plan.saved, "saved");
  for (const Tensor* a = plan.last; a; a = a->earlier) {
    if (a->empty()) continue;
    if (!a->address) fail("%s has elements, but its data is NULL", a->name);
    if (a->address % kItemBytes[a->view.dtype]) fail("%s must start on a multiple of its element's size", a->name);
  }
  for (const Tensor* a = plan.last; a; a = a->earlier) {
    if (!a->written || a->empty()) continue;
    if (overlaps_itself(a->view)) fail("%s is written, so its elements must not share memory", a->name);
    for (const Tensor* b = plan.last; b; b = b->earlier)
      if (a != b && !b->empty() && !apart(*a, *b))
        fail("%s is written, so it must not share memory with %s", a->name, b->name);
  }
  return !failed();
}

// A value as the kernel's parameter of that type.
template <class To, class From> To argument(const From& value) { return static_cast<To>(value); }
template <class To> To argument(const Buffer& buffer) {
  if constexpr (std::is_pointer<To>::value) return static_cast<To>(buffer.data);
  else return {static_cast<char*>(buffer.data), buffer.dtype};
}
template <class To> To argument(const Tensor& tensor) { return argument<To>(Buffer{tensor.view.data, tensor.view.dtype}); }
template <class To> To argument(const Parts& parts) {
  To axes = {parts.rank, {}};
  for (int part = 0; part < parts.rank; ++part) axes.at[part] = parts[part];
  return axes;
}

template <int SHARED_BYTES = 0, class... Parameters, class... Arguments>
void launch(Plan& plan, void (*kernel)(Parameters...), int64_t programs, int threads, const Arguments&... arguments) {
  if (programs > INT32_MAX) fail("the call needs %lld blocks, more than a grid has", (long long)programs);
  if (plan.task != Task::kLaunch) return;
  check_arena(plan.workspace, "workspace");
  if (failed() || programs <= 0) return;
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(unsigned(programs));
  config.blockDim = dim3(threads);
  config.stream = plan.stream;
  config.dynamicSmemBytes = SHARED_BYTES;
  cudaError_t error = cudaSuccess;
  if (SHARED_BYTES) error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES);
  if (error == cudaSuccess) error = cudaLaunchKernelEx(&config, kernel, argument<Parameters>(arguments)...);
  if (error == cudaSuccess) return;
  plan.failure = CODEGEN_LAUNCH_FAILED;
  fail("a kernel could not be launched: %s", cudaGetErrorString(error));
}

template <class F, int VECTOR, class I = int, class R = float> struct Instance {
  using Float = F;
  using Index = I;
  using Real = R;
  static constexpr int vector = VECTOR;
};

// Takes the instance for any floats and any positions, with vectors or without.
template <class Kernel, class... Arguments>
void launch_plain(Plan& plan, Kernel kernel, int64_t vector, const Arguments&... arguments) {
  if (plan.real == CODEGEN_FLOAT64) launch(plan, kernel(Instance<void, 1, long long, double>()), arguments...);
  else if (vector < 4) launch(plan, kernel(Instance<void, 1, long long>()), arguments...);
  else launch(plan, kernel(Instance<void, 4, long long>()), arguments...);
}

// Takes the best of a few instances that serves the floats' dtype, the longest vector and the positions' dtype.
template <class Kernel, class... Arguments>
void launch_instance(Plan& plan, Kernel kernel, int floats, int64_t vector, int index, const Arguments&... arguments) {
  const auto take = [&](auto instance) { launch(plan, kernel(instance), arguments...); };
  if (plan.real == CODEGEN_FLOAT64 || index == CODEGEN_INT64) launch_plain(plan, kernel, vector, arguments...);
  else if (vector < 4) take(Instance<void, 1>());
  else if (floats == CODEGEN_FLOAT32) take(Instance<float, 4>());
  else if (floats < 0 || vector < 8) take(Instance<void, 4>());
  else floats == CODEGEN_FLOAT16 ? take(Instance<__half, 8>()) : take(Instance<__nv_bfloat16, 8>());
}

// Likewise for a product, which needs its factors' dtype to reach the tensor cores.
template <class Kernel, class... Arguments>
void launch_product(Plan& plan, Kernel kernel, int floats, int64_t vector, int index, const Arguments&... arguments) {
  const auto take = [&](auto instance) { launch(plan, kernel(instance), arguments...); };
  const auto take_halves = [&](auto half) {
    if (index == CODEGEN_INT64) take(Instance<decltype(half), 8, long long>());
    else vector < 8 ? take(Instance<decltype(half), 1>()) : take(Instance<decltype(half), 8>());
  };
  const bool is_half = floats == CODEGEN_FLOAT16 || floats == CODEGEN_BFLOAT16;
  if (index == CODEGEN_INT64 && (vector < 8 || !is_half)) take(Instance<void, 1, long long>());
  else if (is_half) floats == CODEGEN_FLOAT16 ? take_halves(__half()) : take_halves(__nv_bfloat16());
  else floats == CODEGEN_FLOAT32 && vector >= 4 ? take(Instance<float, 4>()) : take(Instance<void, 1>());
}

template <class Choice> void carry_out(Choice choice, Plan& plan) {
  choice.bind();
  if (plan.pass == Pass::kForward) choice.forward();
  if (plan.pass == Pass::kBackward || plan.task == Task::kDescribe) choice.backward();
}
