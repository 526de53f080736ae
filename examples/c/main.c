/* Calls the vector add that examples/export_c.py exports:
 *
 *     cc main.c add.a -lm -pthread
 */
#include <stdio.h>

#include "add.h"

enum { SIZE = 10000 };
static float a[SIZE], b[SIZE], c[SIZE];

static DLTensor vector(float *data, int64_t *shape) {
  return (DLTensor){
      .data = data, .device = {kDLCPU, 0}, .ndim = 1, .dtype = {kDLFloat, 32, 1}, .shape = shape};
}

int main(void) {
  for (int i = 0; i < SIZE; i++) {
    a[i] = (float)i;
    b[i] = (float)i / 2;
  }
  int64_t shape[] = {SIZE};
  DLTensor A = vector(a, shape), B = vector(b, shape), C = vector(c, shape);
  if (add(&A, &B, &C) != 0) {
    fprintf(stderr, "%s\n", tecc_last_error());
    return 1;
  }
  printf("The last sum is %.1f.\n", c[SIZE - 1]);

  /* A wrong argument gives an error, and nothing is written. */
  int64_t shorter[] = {7};
  DLTensor Short = vector(c, shorter);
  if (add(&A, &B, &Short) == 0) return 1;
  printf("Refused: %s\n", tecc_last_error());
  return 0;
}
