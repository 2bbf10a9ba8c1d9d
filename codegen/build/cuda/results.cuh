// The dtype of the first of these that is present.
inline codegen_dtype dtype_of(List<const Tensor*> tensors, codegen_dtype otherwise) {
  for (const Tensor* tensor : tensors)
    if (tensor->present) return tensor->view.dtype;
  return otherwise;
}

// A tensor's axes in memory, outermost first.
struct Order {
  int count = 0, at[CODEGEN_MAX_RANK] = {};
};

// From an order of the declared axes. With none, row-major.
inline Order order_of(const Tensor& tensor, List<int> declared = {}) {
  Order order;
  for (int axis : declared)
    for (int place = tensor.place(axis); place < tensor.place(axis + 1); ++place) order.at[order.count++] = place;
  for (; order.count < tensor.view.rank; ++order.count) order.at[order.count] = order.count;
  return order;
}

// Sorts by stride, the largest first, and keeps the order of equals.
inline void sort_axes(Order& order, const int64_t* strides) {
  for (int i = 1; i < order.count; ++i)
    for (int j = i; j && magnitude(strides[order.at[j]]) > magnitude(strides[order.at[j - 1]]); --j) {
      const int axis = order.at[j];
      order.at[j] = order.at[j - 1], order.at[j - 1] = axis;
    }
}

inline bool moves(const codegen_tensor& view, int axis) { return view.shape[axis] > 1 && view.strides[axis] != 0; }

// An axis that is broadcast, or has a single element, stays where it is.
inline Order order_in_memory(const codegen_tensor& view) {
  Order moving, order;
  for (int axis = 0; axis < view.rank; ++axis)
    if (moves(view, axis)) moving.at[moving.count++] = axis;
  sort_axes(moving, view.strides);
  for (int next = 0; order.count < view.rank; ++order.count)
    order.at[order.count] = moves(view, order.count) ? moving.at[next++] : order.count;
  return order;
}

inline codegen_tensor dense(codegen_tensor view, const Order& order) {
  uint64_t reach = 1;
  for (int at = order.count; at--; reach *= most(view.shape[order.at[at]], 1)) view.strides[order.at[at]] = reach;
  return view;
}

inline bool has_order(const codegen_tensor& view, const Order& order) {
  int64_t outer = INT64_MAX;
  for (int at = 0; at < order.count; ++at) {
    if (!moves(view, order.at[at])) continue;
    if (magnitude(view.strides[order.at[at]]) > outer) return false;
    outer = magnitude(view.strides[order.at[at]]);
  }
  return true;
}

inline bool is_dense(const codegen_tensor& view, const Order& order) {
  return !memcmp(view.strides, dense(view, order).strides, view.rank * sizeof(int64_t));
}

struct Arranged {
  const Tensor& tensor;
  List<int> order;
};

// Whether the inputs have a named layout. Axes of one element let them have two orders; then their strides decide.
inline bool follows(List<Arranged> layout) {
  bool moved = false, meant = false;
  for (const Arranged& each : layout) {
    if (!each.tensor.present) continue;
    const codegen_tensor& view = each.tensor.view;
    const Order named = order_of(each.tensor, each.order), plain = order_of(each.tensor);
    if (!has_order(view, named)) return false;
    if (!memcmp(&named, &plain, sizeof plain)) continue;
    moved = true;
    meant |= !has_order(view, plain) || (is_dense(view, named) && !is_dense(view, plain));
  }
  return meant || !moved;
}

// Whether it starts on 16 bytes, and is dense in that order of its declared axes.
inline bool is_packed(const Tensor& tensor, List<int> order) {
  const codegen_tensor wanted = dense(tensor.view, order_of(tensor, order));
  for (int axis = 0; axis < wanted.rank; ++axis)
    if (wanted.shape[axis] != 1 && wanted.strides[axis] != tensor.view.strides[axis]) return false;
  return tensor.present && tensor.address % 16 == 0;
}

// Gives a result its dtype and shape, and the axis order of the first model that is present, else row-major.
inline void lay_out(Tensor& tensor, codegen_dtype dtype, List<Axis> axes, List<const Tensor*> models = {}) {
  declare(tensor, axes);
  codegen_tensor& view = tensor.view;
  view.dtype = dtype;
  for (const Axis& axis : axes) {
    const int64_t extent = axis.size ? int64_t(*axis.size) : axis.extent;
    const int count = axis.is_group() ? axis.size->axes : 1;
    if (view.rank + count > CODEGEN_MAX_RANK) return fail("%s would have over %d axes", tensor.name, CODEGEN_MAX_RANK);
    for (int at = 0; at < count; ++at) view.shape[view.rank++] = axis.is_group() ? axis.size->shape[at] : extent;
  }
  Order order = order_of(tensor);
  for (const Tensor* const* model = models.end(); !failed() && model != models.begin();)
    if ((*--model)->present) order = order_in_memory((*model)->view);
  view = dense(view, order);
}

inline void arrange(Tensor& tensor, List<int> order) {
  if (!failed()) tensor.view = dense(tensor.view, order_of(tensor, order));
}

// A tensor from the caller, which must be as `lay_out` has it but for its strides.
inline void take_like(Plan& plan, Tensor& tensor, const codegen_tensor* given) {
  const codegen_tensor wanted = tensor.view;
  if (!given || !adopt(plan, tensor, *given)) return;
  check_dtype(tensor, {wanted.dtype});
  if (given->rank != wanted.rank || memcmp(given->shape, wanted.shape, wanted.rank * sizeof(int64_t)))
    fail("%s must have shape (%s), but has (%s)", tensor.name, shown(wanted.shape, wanted.rank).at,
         shown(given->shape, given->rank).at);
}

inline void take_result(Plan& plan, Tensor& tensor, codegen_tensor* given) {
  tensor.written = true;
  if (plan.task != Task::kDescribe) return take_like(plan, tensor, given);
  tensor.view.data = given ? given->data : nullptr;
  if (given && adopt(plan, tensor, tensor.view)) *given = tensor.view;
}

inline void take_gradient(Plan& plan, Tensor& tensor, codegen_tensor* given, const Tensor& input) {
  if (given && !input.present) fail("%s is wanted, but %s is absent", tensor.name, input.name);
  take_result(plan, tensor, given);
}

inline void take_saved(Plan& plan, Tensor& tensor) {
  if (!adopt(plan, tensor, tensor.view)) return;
  tensor.view.data = plan.saved.take(tensor.empty() ? 0 : tensor.span + 1, tensor.view.dtype).data;
  tensor.address = int64_t(reinterpret_cast<uintptr_t>(tensor.view.data));
}
