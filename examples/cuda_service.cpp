// A CUDA kernel as a service, with an instance on each GPU, or on the CPU of a machine with none.
//   cuda_service --port 8080 &
//   curl http://127.0.0.1:8080/v1/services/sigmoid -d '{"inputs": [0, 1.5, -2]}'
#include "cuda_kernel.hpp"

#include <troupe/troupe.hpp>

#include <cmath>
#include <iostream>

namespace {

constexpr unsigned batch_size = 4096;

/// A `device_error` moves the batch to another instance, and has the factory called again.
void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw troupe::device_error(cudaGetErrorString(status));
}

std::vector<float> on_cpu(std::vector<float> values) {
  for (float& value : values)
    value = 1 / (1 + std::exp(-value));
  return values;
}

troupe::batch_function<float, float> make_sigmoid(const troupe::device_info& device) {
  if (!device.gpu)
    return on_cpu;
  check(cudaSetDevice(*device.gpu)); // It holds for this thread, which runs the batches too.
  void* memory = nullptr;
  check(cudaMalloc(&memory, batch_size * sizeof(float)));
  std::unique_ptr<float, decltype(&cudaFree)> owned(static_cast<float*>(memory), cudaFree);
  return [buffer = std::move(owned)](std::vector<float> values) {
    const std::size_t size = values.size() * sizeof(float);
    check(cudaMemcpy(buffer.get(), values.data(), size, cudaMemcpyHostToDevice));
    launch_sigmoid(buffer.get(), static_cast<unsigned>(values.size()), nullptr);
    check(cudaGetLastError());
    check(cudaMemcpy(values.data(), buffer.get(), size, cudaMemcpyDeviceToHost));
    return values;
  };
}

} // namespace

int main(int argc, char** argv) try {
  const troupe::service<float, float> service{.name = "sigmoid",
                                              .factory = make_sigmoid,
                                              .device = "auto",
                                              .max_batch_size = batch_size,
                                              .warm_up = {0, 1}};
  troupe::node(argc, argv, {service}).run_until_signal();
} catch (const std::exception& error) {
  std::cerr << "cuda_service: " << error.what() << '\n';
  return 1;
}
