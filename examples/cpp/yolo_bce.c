// Runs yolo_bce forward and backward through its C API, and checks both against a plain loop. From the project's root:
//
//   nvcc -I generated/yolo_bce examples/cpp/yolo_bce.c generated/yolo_bce/yolo_bce.cu -o yolo_bce && ./yolo_bce
#include "yolo_bce.h"

#include <cuda_runtime_api.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { CLASSES = 80, ANCHORS = 8400 };

static float pred[CLASSES][ANCHORS], target[CLASSES][ANCHORS], d_pred[CLASSES][ANCHORS];
static float loss[ANCHORS], d_loss[ANCHORS];

static void check_cuda(cudaError_t error) {
  if (error == cudaSuccess) return;
  fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
  exit(2);
}

static void check(codegen_status status) {
  if (status == CODEGEN_OK) return;
  fprintf(stderr, "yolo_bce: %s\n", yolo_bce_last_error());
  exit(2);
}

static void* on_device(const void* values, size_t bytes) {
  void* data = NULL;
  if (bytes) check_cuda(cudaMalloc(&data, bytes));
  if (values) check_cuda(cudaMemcpy(data, values, bytes, cudaMemcpyHostToDevice));
  return data;
}

static int is_wrong(double found, double expected) { return !(fabs(found - expected) <= 1e-5 * (1 + fabs(expected))); }

int main(void) {
  for (int n = 0; n < ANCHORS; ++n) {
    d_loss[n] = 1 + n % 3;
    for (int c = 0; c < CLASSES; ++c) {
      pred[c][n] = 10.0f * rand() / RAND_MAX - 5;
      target[c][n] = 1.0f * rand() / RAND_MAX;
    }
  }

  codegen_tensor x = {on_device(pred, sizeof pred), CODEGEN_FLOAT32, 2, {CLASSES, ANCHORS}, {ANCHORS, 1}};
  codegen_tensor t = {on_device(target, sizeof target), CODEGEN_FLOAT32, 2, {CLASSES, ANCHORS}, {ANCHORS, 1}};
  codegen_tensor dy = {on_device(d_loss, sizeof d_loss), CODEGEN_FLOAT32, 1, {ANCHORS}, {1}};
  codegen_tensor y = {0}, dx = {0};
  yolo_bce_call call = {.pred = &x, .target = &t, .loss = &y, .d_loss = &dy, .d_pred = &dx};

  check(yolo_bce_describe(&call));  // y and dx now have a dtype, a shape and strides
  y.data = on_device(NULL, sizeof loss);
  dx.data = on_device(NULL, sizeof d_pred);
  call.saved = on_device(NULL, call.saved_bytes);

  size_t forward_bytes, backward_bytes;
  check(yolo_bce_forward_workspace(&call, &forward_bytes));
  check(yolo_bce_backward_workspace(&call, &backward_bytes));
  call.workspace_bytes = forward_bytes > backward_bytes ? forward_bytes : backward_bytes;
  call.workspace = on_device(NULL, call.workspace_bytes);

  cudaStream_t stream;
  check_cuda(cudaStreamCreate(&stream));
  check(yolo_bce_forward(&call, stream));
  check(yolo_bce_backward(&call, stream));
  check_cuda(cudaStreamSynchronize(stream));
  check_cuda(cudaMemcpy(loss, y.data, sizeof loss, cudaMemcpyDeviceToHost));
  check_cuda(cudaMemcpy(d_pred, dx.data, sizeof d_pred, cudaMemcpyDeviceToHost));

  int wrong_losses = 0, wrong_gradients = 0;
  for (int n = 0; n < ANCHORS; ++n) {
    double total = 0;
    for (int c = 0; c < CLASSES; ++c) {
      const double p = 1 / (1 + exp(-pred[c][n])), label = target[c][n];
      total -= label * log(p) + (1 - label) * log(1 - p);
      wrong_gradients += is_wrong(d_pred[c][n], d_loss[n] * (p - label));
    }
    wrong_losses += is_wrong(loss[n], total);
  }
  printf("%d wrong losses, %d wrong gradients\n", wrong_losses, wrong_gradients);
  return wrong_losses || wrong_gradients;
}
