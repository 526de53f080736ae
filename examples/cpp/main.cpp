// Adds two vectors on an OpenCL device, with no Python and no OpenCL SDK. Run it with `make`.

#include <cstdio>
#include <memory>
#include <stdexcept>
#include <vector>

#include "vector_add.h"

namespace {

using Array = std::unique_ptr<DLTensor, decltype(&tecc_array_free)>;

constexpr DLDataType kFloat32 = {kDLFloat, 32, 1};
constexpr DLDevice kHost = {kDLCPU, 0}, kDevice = {kDLOpenCL, 0};

void check(int status) {
  if (status != 0) throw std::runtime_error(tecc_last_error());
}

Array allocate(int64_t size, DLDevice device) {
  Array array(tecc_array_new(1, &size, kFloat32, device), tecc_array_free);
  check(array == nullptr);
  return array;
}

int add_vectors(int64_t n) {
  std::printf("--- The kernel ---\n%s\n", tecc_source_vector_add());

  std::vector<float> a(n), b(n), c(n);
  for (int64_t i = 0; i < n; i++) {
    a[i] = 0.5f * i;
    b[i] = 100.0f - i;
  }
  // A DLTensor can describe memory that you already have.
  auto view = [&n](std::vector<float> &values) {
    return DLTensor{values.data(), kHost, 1, kFloat32, &n, nullptr, 0};
  };
  DLTensor host_a = view(a), host_b = view(b), host_c = view(c);

  Array A = allocate(n, kDevice), B = allocate(n, kDevice), C = allocate(n, kDevice);
  check(tecc_array_copy(A.get(), &host_a));
  check(tecc_array_copy(B.get(), &host_b));
  check(vector_add(A.get(), B.get(), C.get()));
  check(tecc_array_copy(&host_c, C.get()));

  std::printf("--- The sums, from %s ---\n", tecc_device_name(kDevice));
  for (int i = 0; i < 5; i++) std::printf("%g + %g = %g\n", a[i], b[i], c[i]);
  for (int64_t i = 0; i < n; i++)
    if (c[i] != a[i] + b[i]) throw std::runtime_error("a sum is wrong");
  std::printf("All %d sums are right.\n", static_cast<int>(n));
  return 0;
}  // The arrays are freed here.

}  // namespace

int main() {
  try {
    return add_vectors(1000);
  } catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
