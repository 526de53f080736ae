/* Uses two OpenCL exports and a CPU one, rightly and wrongly. It runs under AddressSanitizer. */

#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "first.h"
#include "on_cpu.h"
#include "second.h"

#define REQUIRE(condition)                                                                         \
  do {                                                                                             \
    if (!(condition)) {                                                                            \
      fprintf(stderr, "line %d: %s\n%s\n", __LINE__, #condition, tecc_last_error());               \
      _exit(1);                                                                                    \
    }                                                                                              \
  } while (0)
#define OK(call) REQUIRE((call) == 0)
#define REFUSED(failed, phrase) REQUIRE((failed) && strstr(tecc_last_error(), phrase))

static const DLDataType INT32 = {kDLInt, 32, 1};
static const DLDevice HOST = {kDLCPU, 0}, DEVICE = {kDLOpenCL, 0};

static DLTensor *vector(int64_t size, DLDevice device) {
  DLTensor *array = tecc_array_new(1, &size, INT32, device);
  REQUIRE(array);
  return array;
}

/* Passes arrays from one export to the next: ((x reversed) + 1) * 2 - 3. */
static void *chain(void *size) {
  int64_t n = (intptr_t)size;
  DLTensor *host = vector(n, HOST), *a = vector(n, DEVICE), *b = vector(n, DEVICE);
  int32_t *values = host->data;
  REQUIRE((uintptr_t)values % 64 == 0);
  for (int i = 0; i < n; i++) values[i] = i;
  OK(tecc_array_copy(a, host));
  OK(reverse_plus_one(a, b));
  OK(tecc_array_copy(a, b));
  OK(tecc_array_copy(a, a));
  OK(twice(a, b));
  tecc_array_free(a); /* Its kernel may not have run yet. */
  OK(tecc_array_copy(host, b));
  OK(minus_three(host, host));
  for (int i = 0; i < n; i++) REQUIRE(values[i] == (n - i) * 2 - 3);
  tecc_array_free(b);
  tecc_array_free(host);
  return NULL;
}

static void *chains(void *first) {
  REQUIRE(!*tecc_last_error());
  for (intptr_t i = 0; i < 20; i++) chain((void *)((intptr_t)first + i * 7));
  REFUSED(twice(NULL, NULL), "is NULL");
  return NULL;
}

/* These are the first calls, so they also race to find the device and to compile. */
static void from_threads(void) {
  pthread_t threads[4];
  for (intptr_t i = 0; i < 4; i++) OK(pthread_create(&threads[i], NULL, chains, (void *)i));
  for (int i = 0; i < 4; i++) OK(pthread_join(threads[i], NULL));
}

static void bad_new_arrays(void) {
  int64_t one = 1, negative = -1, huge[] = {1LL << 40, 1LL << 40}, empty[] = {1LL << 62, 0};
  REFUSED(!tecc_array_new(1, &negative, INT32, DEVICE), "shape is not valid");
  REFUSED(!tecc_array_new(-1, &one, INT32, DEVICE), "shape is not valid");
  REFUSED(!tecc_array_new(1, NULL, INT32, HOST), "shape is not valid");
  REFUSED(!tecc_array_new(2, huge, INT32, HOST), "too many elements");
  REFUSED(!tecc_array_new(1, huge, INT32, DEVICE), "4398046511104 bytes are needed");
  REFUSED(!tecc_array_new(1, &one, (DLDataType){kDLInt, 4, 1}, HOST), "dtype is not valid");
  REFUSED(!tecc_array_new(1, &one, INT32, (DLDevice){kDLCUDA, 0}), "{2, 0} is not a device");
  REFUSED(!tecc_array_new(1, &one, INT32, (DLDevice){kDLOpenCL, 99}), "no OpenCL device 99");
  REFUSED(!tecc_device_name((DLDevice){kDLOpenCL, -1}), "no OpenCL device -1");
  DLTensor *none = tecc_array_new(2, empty, INT32, DEVICE);
  DLTensor *scalar = tecc_array_new(0, NULL, INT32, DEVICE);
  REQUIRE(none && scalar);
  OK(tecc_array_copy(none, none));
  tecc_array_free(none);
  tecc_array_free(scalar);
  tecc_array_free(NULL);
}

static void bad_arrays(void) {
  DLTensor *host = vector(4, HOST), *a = vector(4, DEVICE), *b = vector(4, DEVICE), other;
  int64_t two = 2, five = 5;
  REFUSED(tecc_array_copy(a, NULL), "the source of a copy is NULL");
  REFUSED(twice(host, b), "should be on the device opencl");
  REFUSED(minus_three(a, b), "should be on the device cpu");
  other = *host, other.shape = &two;
  REFUSED(tecc_array_copy(a, &other), "different shapes");
  other.strides = &two;
  REFUSED(tecc_array_copy(&other, &other), "should be contiguous");
  other = *host, other.dtype.code = kDLFloat;
  REFUSED(tecc_array_copy(a, &other), "different shapes or dtypes");
  other = *host, other.data = NULL;
  REFUSED(tecc_array_copy(&other, a), "the destination of a copy has no data");
  other = *host, other.device = DEVICE;
  REFUSED(twice(&other, b), "function 'twice': argument 1 ('A') has been freed, or belongs");
  REFUSED(tecc_array_copy(a, &other), "has been freed, or belongs");
  other = *a, other.shape = &five;
  REFUSED(twice(&other, &other), "reaches outside its buffer");
  other.shape = &two, other.byte_offset = 8;
  REFUSED(twice(&other, &other), "byte_offset");
  other = *a, other.device.device_id = 7;
  REFUSED(twice(&other, b), "is not on the device that it names");
  other = *a, other.shape = &two;
  tecc_array_free(a);
  REFUSED(twice(&other, b), "has been freed");
  tecc_array_free(b);
  tecc_array_free(host);
}

static void two_devices(void) {
  int32_t in[] = {0, 5, 6}, out[2];
  int64_t two = 2;
  DLTensor from = {in, HOST, 1, INT32, &two, NULL, 4}, to = {out, HOST, 1, INT32, &two, NULL, 0};
  REQUIRE(tecc_opencl_device_count() >= 2);
  DLTensor *a = vector(2, DEVICE), *b = vector(2, (DLDevice){kDLOpenCL, 1});
  REFUSED(twice(a, b), "different OpenCL devices: [0, 1]");
  OK(tecc_array_copy(a, &from));
  OK(twice(a, a));
  OK(tecc_array_copy(b, a));
  OK(twice(b, b));
  OK(tecc_array_copy(&to, b));
  REQUIRE(out[0] == 20 && out[1] == 24);
  tecc_array_free(a);
  tecc_array_free(b);
}

static void after_fork(void) {
  DLTensor *a = vector(4, DEVICE);
  OK(tecc_device_sync(DEVICE));
  if (fork() == 0) {
    alarm(60);
    REFUSED(twice(a, a), "forked");
    REFUSED(tecc_array_copy(a, a), "forked");
    REFUSED(tecc_device_sync(DEVICE), "forked");
    _exit(0);
  }
  int status;
  REQUIRE(wait(&status) > 0 && status == 0);
  tecc_array_free(a);
}

int main(void) {
  from_threads();
  REQUIRE(strstr(tecc_source_twice(), "void twice_kernel0("));
  REQUIRE(strstr(tecc_source_reverse_plus_one(), "void reverse_plus_one_kernel1("));
  REQUIRE(!strcmp(tecc_device_name(HOST), "CPU") && *tecc_device_name(DEVICE));
  bad_new_arrays();
  bad_arrays();
  two_devices();
  after_fork();
  puts("done");
  return 0;
}
