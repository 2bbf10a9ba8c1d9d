// Why this thread's last call failed. Only the first fault is kept, and no kernel is launched after it.
inline thread_local char message[512];

inline bool failed() { return message[0] != 0; }

template <class... Values> void fail(const char* format, Values... values) {
  if (!failed()) snprintf(message, sizeof message, format, values...);
}

// A piece of a message.
struct Text {
  char at[200] = "";
  template <class... Values> void add(const char* format, Values... values) {
    snprintf(at + strlen(at), sizeof at - strlen(at), format, values...);
  }
};

inline Text shown(const int64_t* shape, int rank) {
  Text text;
  for (int axis = 0; axis < rank; ++axis) text.add("%s%lld", axis ? ", " : "", (long long)shape[axis]);
  return text;
}

template <class Item> using List = std::initializer_list<Item>;

inline int64_t magnitude(int64_t a) { return a < 0 ? int64_t(0 - uint64_t(a)) : a; }

inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

inline int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

inline constexpr const char* kDtypeNames[] = {{ dtype_names }};

inline constexpr int kItemBytes[] = {{ item_sizes }};

// The sizes or the strides of a group's axes, once they are merged.
struct Parts {
  int rank = 0;
  int64_t at[8] = {};
  int64_t operator[](int part) const { return at[part < 0 ? rank + part : part]; }
};

struct Tensor {
  const char *name, *form;
  codegen_tensor view = {};
  int axes = 0, group_axis = -1;  // as declared, a group counting as one
  bool present = false, written = false;
  int64_t address = 0, span = 0, stride[8] = {};
  Parts group_stride = {};
  Tensor* earlier = nullptr;  // in the plan's list
  int place(int axis) const { return group_axis >= 0 && axis > group_axis ? axis + view.rank - axes : axis; }
  bool empty() const {
    for (int axis = 0; axis < view.rank; ++axis)
      if (view.shape[axis] == 0) return true;
    return !present;
  }
};

// A size or a group of axes, as the first input that has it gives it.
struct Size {
  const char* name;
  const Tensor* origin = nullptr;
  int64_t value = 0, shape[CODEGEN_MAX_RANK] = {};
  int axes = 0, rank = 0;  // before and after merging
  Parts size = {};
  operator int64_t() const {
    if (!origin) fail("the size of %s is unknown, since no input that has it was passed", name);
    return value;
  }
};

// A declared axis. An empty one is compared later, when its extent has been computed.
struct Axis {
  Size* size = nullptr;
  bool known = false;
  int64_t extent = 0;
  Axis() = default;
  Axis(Size& size) : size(&size) {}
  Axis(int64_t extent) : known(true), extent(extent) {}
  bool is_group() const { return size && size->name[0] == '*'; }
};

struct Buffer {
  void* data = nullptr;
  int dtype = CODEGEN_FLOAT32;
};

// The caller's memory, handed out in pieces.
struct Arena {
  void* data = nullptr;
  size_t bytes = 0, used = 0;
  Buffer take(int64_t count, int dtype) {
    const size_t start = used;
    used += (size_t(most(count, 0)) * kItemBytes[dtype] + 255) / 256 * 256;
    return {reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(data) + start), dtype};
  }
};

enum class Task { kDescribe, kMeasure, kLaunch };

enum class Pass { kForward, kBackward };

struct Plan {
  Task task;
  Pass pass = Pass::kForward;
  cudaStream_t stream = nullptr;
  Arena saved = {}, workspace = {};
  codegen_dtype wide = CODEGEN_FLOAT32;  // of results that are declared so
  codegen_dtype real = CODEGEN_FLOAT32;  // of the arithmetic
  Tensor* last = nullptr;                // the tensors that are present, as a list
  int64_t reach = 0;                     // the most that one of them has of elements, or of span
  codegen_status failure = CODEGEN_BAD_CALL;
};

inline void declare(Tensor& tensor, List<Axis> axes) {
  for (const Axis& axis : axes) {
    if (axis.is_group()) tensor.group_axis = tensor.axes;
    ++tensor.axes;
  }
}

// Makes the tensor present, if the view could be one.
inline bool adopt(Plan& plan, Tensor& tensor, const codegen_tensor& view) {
  if (unsigned(view.dtype) >= sizeof kItemBytes / sizeof *kItemBytes)
    fail("%s has no known dtype: its code is %d", tensor.name, int(view.dtype));
  if (unsigned(view.rank) > CODEGEN_MAX_RANK)
    fail("%s has rank %d, not 0 to %d", tensor.name, view.rank, CODEGEN_MAX_RANK);
  double count = 1, span = 0;
  for (int axis = 0; !failed() && axis < view.rank; ++axis) {
    if (view.shape[axis] < 0) fail("%s cannot have shape (%s)", tensor.name, shown(view.shape, view.rank).at);
    count *= most(view.shape[axis], 1);
    span += most(view.shape[axis], 1) * ::fabs(double(view.strides[axis]));
    if (count > 0x1p59 || span > 0x1p59) fail("%s is too large for 64-bit offsets", tensor.name);
  }
  if (failed()) return false;
  const bool grouped = tensor.group_axis >= 0;
  if (grouped ? view.rank < tensor.axes - 1 : view.rank != tensor.axes) {
    fail("%s must have rank %s%d, as in %s, but has shape (%s)", tensor.name, grouped ? "at least " : "",
         tensor.axes - grouped, tensor.form, shown(view.shape, view.rank).at);
    return false;
  }
  tensor.view = view;
  tensor.present = true;
  tensor.address = int64_t(reinterpret_cast<uintptr_t>(view.data));
  for (int axis = 0; axis < view.rank && !tensor.empty(); ++axis)
    tensor.span += (view.shape[axis] - 1) * magnitude(view.strides[axis]);
  for (int axis = 0; axis < tensor.axes; ++axis)
    if (axis != tensor.group_axis) tensor.stride[axis] = view.strides[tensor.place(axis)];
  plan.reach = most(plan.reach, most(int64_t(count), tensor.span));
  tensor.earlier = plan.last;
  plan.last = &tensor;
  return true;
}

inline void check_axis(const Tensor& tensor, int axis, int64_t extent) {
  if (tensor.present && tensor.view.shape[tensor.place(axis)] != extent)
    fail("%s must have shape %s, with %lld for axis %d, but has (%s)", tensor.name, tensor.form, (long long)extent,
         tensor.place(axis), shown(tensor.view.shape, tensor.view.rank).at);
}

// Takes the size from this axis if it is still unknown, and else compares the two.
inline void match(Size& size, const Tensor& tensor, int axis) {
  const int64_t* shape = tensor.view.shape + tensor.place(axis);
  const int axes = tensor.place(axis + 1) - tensor.place(axis);
  if (!size.origin) {
    size.origin = &tensor, size.axes = axes, size.value = 1;
    for (int at = 0; at < axes; ++at) size.value *= size.shape[at] = shape[at];
  } else if (axes != size.axes || memcmp(shape, size.shape, axes * sizeof *shape)) {
    fail("%s is (%s) in %s, but (%s) in %s", size.name, shown(size.shape, size.axes).at, size.origin->name,
         shown(shape, axes).at, tensor.name);
  }
}

// For an axis that is a size times a number.
inline void match_multiple(Size& size, const Tensor& tensor, int axis, int64_t factor) {
  if (size.origin || !tensor.present) return;
  size.origin = &tensor, size.axes = 1;
  size.value = size.shape[0] = tensor.view.shape[tensor.place(axis)] / factor;
}

inline void check_dtype(const Tensor& tensor, List<codegen_dtype> allowed) {
  Text names;
  for (codegen_dtype dtype : allowed)
    if (!tensor.present || tensor.view.dtype == dtype) return;
  for (codegen_dtype dtype : allowed) names.add("%s%s", names.at[0] ? " or " : "", kDtypeNames[dtype]);
  fail("%s is %s, but must be %s", tensor.name, kDtypeNames[tensor.view.dtype], names.at);
}

inline void check_same_dtype(const Tensor& tensor, const Tensor& model) {
  if (tensor.present && model.present && tensor.view.dtype != model.view.dtype)
    fail("%s is %s, but must be %s, as %s is", tensor.name, kDtypeNames[tensor.view.dtype],
         kDtypeNames[model.view.dtype], model.name);
}

inline constexpr List<codegen_dtype> kFloats = {CODEGEN_FLOAT32, CODEGEN_FLOAT16, CODEGEN_BFLOAT16, CODEGEN_FLOAT64};

inline constexpr List<codegen_dtype> kInts = {CODEGEN_INT64, CODEGEN_INT32};

inline constexpr List<codegen_dtype> kWholes = {CODEGEN_INT64, CODEGEN_INT32, CODEGEN_INT16, CODEGEN_INT8,
                                                CODEGEN_UINT8};

inline constexpr List<codegen_dtype> kAny = {CODEGEN_FLOAT32, CODEGEN_FLOAT16, CODEGEN_BFLOAT16, CODEGEN_FLOAT64,
                                             CODEGEN_INT64,   CODEGEN_INT32,   CODEGEN_INT16,    CODEGEN_INT8,
                                             CODEGEN_UINT8,   CODEGEN_BOOL};

// What kind of number an input of any dtype holds. One that is absent counts as the first kind.
inline bool holds(const codegen_tensor* given, List<codegen_dtype> kind) {
  for (codegen_dtype dtype : kind)
    if (dtype == (given ? given->dtype : CODEGEN_FLOAT32)) return true;
  return false;
}

inline void need(const codegen_tensor* given, const char* name) {
  if (!given) fail("%s is missing", name);
}

inline void take_input(Plan& plan, Tensor& tensor, const codegen_tensor* given, List<codegen_dtype> dtypes,
                       List<Axis> axes) {
  declare(tensor, axes);
  if (!given || !adopt(plan, tensor, *given)) return;
  check_dtype(tensor, dtypes);
  if (given->dtype == CODEGEN_FLOAT64) plan.real = plan.wide = CODEGEN_FLOAT64;
  int at = 0;
  for (const Axis& axis : axes) {
    if (axis.size) match(*axis.size, tensor, at);
    if (axis.known) check_axis(tensor, at, axis.extent);
    ++at;
  }
}

struct Named {
  const char* name;
  double value;
};

inline void require(bool condition, const char* what, List<Named> values) {
  if (condition) return;
  Text text;
  for (const Named& each : values) text.add("%s%s = %.16g", text.at[0] ? ", " : "", each.name, each.value);
  fail(values.size() ? "%s (%s)" : "%s%s", what, text.at);
}

// Gives a param that is unset its default.
template <class Value> void settle(Value& value, Value otherwise, const char* name) {
  if (value == Value(CODEGEN_UNSET)) value = otherwise;
  if (value == Value(CODEGEN_UNSET)) fail("the param %s is missing", name);
}

inline void check_option(int64_t value, List<int64_t> options, const char* what) {
  for (int64_t option : options)
    if (value == option) return;
  fail("%s, not %lld", what, (long long)value);
}
