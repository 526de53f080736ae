/* Times the exported vector add. Usage: PROGRAM SIZE CALLS. Prints the seconds and a checksum. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "add.h"

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int count, char **arguments) {
  int64_t size = atol(arguments[1]), calls = atol(arguments[2]);
  float *data = aligned_alloc(4096, 3 * size * sizeof(float));
  madvise(data, 3 * size * sizeof(float), MADV_HUGEPAGE); /* NumPy asks for huge pages too. */
  for (int64_t i = 0; i < 3 * size; i++) data[i] = i % 7;
  DLTensor a = {data, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, NULL, 0}, b = a, c = a;
  b.data = data + size;
  c.data = data + 2 * size;

  int failed = default_function(&a, &b, &c);
  double start = now();
  for (int64_t i = 0; i < calls; i++) failed |= default_function(&a, &b, &c);
  double seconds = now() - start, total = 0;
  for (int64_t i = 0; i < size; i++) total += data[2 * size + i];
  printf("%.9f %.0f\n", seconds, total);
  return failed;
}
