/* Runs an exported model, and prints the seconds that the calls took, the process's peak of resident
 * bytes, and the sum of the output's magnitudes. The inputs come from the standard input.
 *
 * `arguments.h` lists the DLTensors, the output last, and defines CALL.
 */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "model.h"

#include "arguments.h"

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

/* getrusage would count the memory of the process that started this one. */
static long peak_bytes(void) {
  char line[256];
  long kibibytes = -1;
  FILE *status = fopen("/proc/self/status", "r");
  while (status && fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &kibibytes);
  return kibibytes * 1024;
}

int main(int argc, char **argv) {
  size_t last = sizeof x / sizeof *x - 1, count = 0;
  for (size_t i = 0; i <= last; i++) {
    size_t width = x[i].dtype.bits / 8;
    count = 1;
    for (int d = 0; d < x[i].ndim; d++) count *= x[i].shape[d];
    x[i].data = aligned_alloc(64, (count * width + 63) / 64 * 64);
    if (i < last && fread(x[i].data, width, count, stdin) != count) return 1;
  }
  if (argc != 2 || CALL) return fputs(tecc_last_error(), stderr), 1;
  double start = now();
  for (int calls = atoi(argv[1]); calls; calls--)
    if (CALL) return 1;
  double seconds = now() - start, sum = 0;
  for (size_t i = 0; i < count; i++) sum += fabsf(((float *)x[last].data)[i]);
  printf("%.9f %ld %.9g\n", seconds, peak_bytes(), sum);
}
