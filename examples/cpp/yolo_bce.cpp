// Runs yolo_bce forward and backward through its C API, and checks both against a plain loop. From the project's root:
//
//   nvcc -arch=native -I generated/yolo_bce examples/cpp/yolo_bce.cpp generated/yolo_bce/yolo_bce.cu -o yolo_bce
//   ./yolo_bce
#include "yolo_bce.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr int kClasses = 80, kAnchors = 8400;

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}

void check(codegen_status status) {
  if (status != CODEGEN_OK) throw std::runtime_error(std::string("yolo_bce: ") + yolo_bce_last_error());
}

// The generated code never allocates, so all memory is the caller's.
using DeviceMemory = std::shared_ptr<void>;

DeviceMemory allocate(size_t bytes) {
  void* data = nullptr;
  if (bytes) check(cudaMalloc(&data, bytes));
  return {data, cudaFree};
}

DeviceMemory upload(const std::vector<float>& values) {
  DeviceMemory memory = allocate(values.size() * sizeof(float));
  check(cudaMemcpy(memory.get(), values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice));
  return memory;
}

std::vector<float> download(const DeviceMemory& memory, size_t count) {
  std::vector<float> values(count);
  check(cudaMemcpy(values.data(), memory.get(), count * sizeof(float), cudaMemcpyDeviceToHost));
  return values;
}

struct Results {
  std::vector<float> loss, d_pred;
};

Results run(const std::vector<float>& pred, const std::vector<float>& target, const std::vector<float>& d_loss) {
  const DeviceMemory pred_data = upload(pred), target_data = upload(target), d_loss_data = upload(d_loss);
  const codegen_tensor x{pred_data.get(), CODEGEN_FLOAT32, 2, {kClasses, kAnchors}, {kAnchors, 1}};
  const codegen_tensor t{target_data.get(), CODEGEN_FLOAT32, 2, {kClasses, kAnchors}, {kAnchors, 1}};
  const codegen_tensor dy{d_loss_data.get(), CODEGEN_FLOAT32, 1, {kAnchors}, {1}};
  codegen_tensor y{}, dx{};

  yolo_bce_call call{};
  call.pred = &x;
  call.target = &t;
  call.loss = &y;
  call.d_loss = &dy;
  call.d_pred = &dx;
  check(yolo_bce_describe(&call));  // y and dx now have a dtype, a shape and strides

  const size_t losses = y.shape[0], gradients = dx.shape[0] * dx.shape[1];
  const DeviceMemory loss = allocate(losses * sizeof(float)), d_pred = allocate(gradients * sizeof(float));
  const DeviceMemory saved = allocate(call.saved_bytes);
  y.data = loss.get();
  dx.data = d_pred.get();
  call.saved = saved.get();

  size_t forward_bytes, backward_bytes;
  check(yolo_bce_forward_workspace(&call, &forward_bytes));
  check(yolo_bce_backward_workspace(&call, &backward_bytes));
  call.workspace_bytes = std::max(forward_bytes, backward_bytes);
  const DeviceMemory workspace = allocate(call.workspace_bytes);
  call.workspace = workspace.get();

  cudaStream_t stream;
  check(cudaStreamCreate(&stream));
  check(yolo_bce_forward(&call, stream));
  check(yolo_bce_backward(&call, stream));
  check(cudaStreamSynchronize(stream));
  check(cudaStreamDestroy(stream));
  return {download(loss, losses), download(d_pred, gradients)};
}

std::vector<float> uniform(size_t count, float low, float high) {
  static std::mt19937 generator;
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(low, high)(generator);
  return values;
}

bool is_wrong(double found, double expected) { return !(std::abs(found - expected) <= 1e-5 * (1 + std::abs(expected))); }

}  // namespace

int main() try {
  const auto pred = uniform(kClasses * kAnchors, -5, 5), target = uniform(kClasses * kAnchors, 0, 1);
  const auto d_loss = uniform(kAnchors, 1, 3);
  const Results found = run(pred, target, d_loss);

  int wrong_losses = 0, wrong_gradients = 0;
  for (int n = 0; n < kAnchors; ++n) {
    double total = 0;
    for (int c = 0; c < kClasses; ++c) {
      const int at = c * kAnchors + n;
      const double p = 1 / (1 + std::exp(-double{pred[at]})), label = target[at];
      total -= label * std::log(p) + (1 - label) * std::log(1 - p);
      wrong_gradients += is_wrong(found.d_pred[at], d_loss[n] * (p - label));
    }
    wrong_losses += is_wrong(found.loss[n], total);
  }
  std::printf("%d wrong losses, %d wrong gradients\n", wrong_losses, wrong_gradients);
  return wrong_losses || wrong_gradients;
} catch (const std::runtime_error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
