// The tiling of examples/opencl_gemm.py, written directly in OpenCL C.
// The build defines the sizes M, N and K, and THREADS, TILE and DEPTH.

#define BLOCK (THREADS * TILE)
#define JOIN(name, lanes) name##lanes
#define WIDE(name, lanes) JOIN(name, lanes)
// The test costs nothing where the tile divides the size.
#define INSIDE(index, size, tile) ((size) % (tile) == 0 || (index) < (size))

typedef WIDE(float, TILE) row;

__kernel __attribute__((reqd_work_group_size(THREADS, THREADS, 1)))
void gemm(__global const float* restrict A, __global const float* restrict B,
          __global float* restrict C) {
  __local float a[BLOCK][DEPTH];
  __local float b[DEPTH][BLOCK];
  const int ty = get_local_id(1), tx = get_local_id(0);
  const int top = get_group_id(1) * BLOCK, left = get_group_id(0) * BLOCK;

  row sums[TILE];
#pragma unroll
  for (int i = 0; i < TILE; ++i) sums[i] = 0.0f;

  for (int start = 0; start < K; start += DEPTH) {
    // Zeros past the edges keep the inner loop free of tests.
    for (int y = 0; y < BLOCK; y += THREADS) {
      for (int x = 0; x < DEPTH; x += THREADS) {
        const int i = top + y + ty, k = start + x + tx;
        a[y + ty][x + tx] = INSIDE(i, M, BLOCK) && INSIDE(k, K, DEPTH) ? A[i * K + k] : 0.0f;
      }
    }
    for (int y = 0; y < DEPTH; y += THREADS) {
      for (int x = 0; x < BLOCK; x += THREADS) {
        const int k = start + y + ty, j = left + x + tx;
        b[y + ty][x + tx] = INSIDE(k, K, DEPTH) && INSIDE(j, N, BLOCK) ? B[k * N + j] : 0.0f;
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < DEPTH; ++k) {
      const row from_b = WIDE(vload, TILE)(tx, b[k]);
#pragma unroll
      for (int i = 0; i < TILE; ++i) sums[i] = fma((row)a[ty * TILE + i][k], from_b, sums[i]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  float tile[TILE][TILE];
#pragma unroll
  for (int y = 0; y < TILE; ++y) WIDE(vstore, TILE)(sums[y], 0, tile[y]);
  for (int y = 0; y < TILE; ++y) {
    for (int x = 0; x < TILE; ++x) {
      const int i = top + ty * TILE + y, j = left + tx * TILE + x;
      if (INSIDE(i, M, BLOCK) && INSIDE(j, N, BLOCK)) C[i * N + j] = tile[y][x];
    }
  }
}
