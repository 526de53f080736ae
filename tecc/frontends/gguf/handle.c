/* The handle of an exported language model. handle.py fills in the names and the tables. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TRY(call)                                                                                  \
  do {                                                                                             \
    int result_ = (call);                                                                          \
    if (result_) return result_;                                                                   \
  } while (0)
#define FAIL(...) (snprintf(tecc_error_buffer_v1(), ${error_bytes}, __VA_ARGS__), -1)

char *tecc_error_buffer_v1(void);
__attribute__((visibility("hidden"))) extern const char ${data}[];

enum { COUNT = -1, BLOCKS = -2, MOST_DIMENSIONS = 5, LONGEST_CONTEXT = ${longest_context} };
enum { MOST_ROWS = ${most_rows}, VOCABULARY = ${vocabulary}, TOKENS = ${tokens}, LOGITS = ${logits} };

static const struct {
  DLDataType dtype;
  int ndim;
  int64_t shape[MOST_DIMENSIONS];
  const char *weights; /* NULL for an array that the model writes. */
} tecc_forms[] = {
${arrays}
};

enum { ARRAYS = sizeof tecc_forms / sizeof tecc_forms[0] };

struct ${name} {
  int64_t context, position;
  void *owned[ARRAYS];
  DLTensor arrays[ARRAYS];
  int64_t shapes[ARRAYS][MOST_DIMENSIONS];
};

static DLTensor tecc_on_host(DLTensor array, const void *data) {
  return (DLTensor){(void *)data, {kDLCPU, 0}, array.ndim, array.dtype, array.shape, NULL, 0};
}

#if ${is_opencl}

static int tecc_place(DLTensor *array, void **owned) {
  DLTensor *made = tecc_array_new(array->ndim, array->shape, array->dtype, (DLDevice){kDLOpenCL, 0});
  if (!(*owned = made)) return -1;
  if (array->data) TRY(tecc_array_copy(made, array));
  array->data = made->data;
  array->device = made->device;
  return 0;
}

static int tecc_copy(DLTensor to, DLTensor from) { return tecc_array_copy(&to, &from); }
static void tecc_release(void *owned) { tecc_array_free(owned); }

#else

static size_t tecc_bytes(const DLTensor *array) {
  size_t size = array->dtype.bits / 8;
  for (int d = 0; d < array->ndim; d++) size *= (size_t)array->shape[d];
  return size;
}

/* Weights are used where they lie in the library, so all handles share them. */
static int tecc_place(DLTensor *array, void **owned) {
  if (!array->data) array->data = *owned = aligned_alloc(64, (tecc_bytes(array) + 63) / 64 * 64);
  return array->data ? 0 : FAIL("${name}_create: out of memory; use a smaller context");
}

static int tecc_copy(DLTensor to, DLTensor from) {
  memcpy(to.data, from.data, tecc_bytes(&from));
  return 0;
}

static void tecc_release(void *owned) { free(owned); }

#endif

${name} *${name}_create(int64_t context) {
  struct ${name} *handle = NULL; /* The name may be "context". */
  if (context < 0 || context > LONGEST_CONTEXT) {
    (void)FAIL("${name}_create: the context cannot be %" PRId64 "; use 0 to %d", context, LONGEST_CONTEXT);
  } else if (!(handle = calloc(1, sizeof *handle))) {
    (void)FAIL("${name}_create: out of memory");
  }
  if (!handle) return NULL;
  handle->context = context ? context : ${context};
  int64_t blocks = (handle->context + ${block} - 1) / ${block};
  for (int i = 0; i < ARRAYS; i++) {
    for (int d = 0; d < tecc_forms[i].ndim; d++) {
      int64_t size = tecc_forms[i].shape[d];
      handle->shapes[i][d] = size == COUNT ? MOST_ROWS : size == BLOCKS ? blocks : size;
    }
    DLTensor form = {.ndim = tecc_forms[i].ndim, .dtype = tecc_forms[i].dtype, .shape = handle->shapes[i]};
    handle->arrays[i] = tecc_on_host(form, tecc_forms[i].weights);
    if (tecc_place(&handle->arrays[i], &handle->owned[i])) {
      ${name}_free(handle);
      return NULL;
    }
  }
  return handle;
}

static int tecc_layers(DLTensor *arrays, int64_t position, int64_t count) {
${layers}
  return 0;
}

int ${name}_forward(${name} *handle, const int32_t *tokens, int64_t count, float *logits) {
  if (!handle || !tokens || !logits) return FAIL("${name}_forward: a pointer is NULL");
  if (count < 1) return FAIL("${name}_forward: there are no tokens; pass at least one");
  if (count > handle->context - handle->position) {
    return FAIL("${name}_forward: the context is full: it holds %" PRId64 " of %" PRId64
                " tokens, and %" PRId64 " more do not fit; reset it, or create a larger one",
                handle->position, handle->context, count);
  }
  for (int64_t i = 0; i < count; i++) {
    if (tokens[i] < 0 || tokens[i] >= VOCABULARY) {
      return FAIL("${name}_forward: the token %" PRId32 " is not in the vocabulary, of 0 to %d",
                  tokens[i], VOCABULARY - 1);
    }
  }
  DLTensor *arrays = handle->arrays;
  for (int64_t first = 0; first < count; first += MOST_ROWS) {
    int64_t rows = count - first < MOST_ROWS ? count - first : MOST_ROWS;
    for (int i = 0; i < ARRAYS; i++) {
      if (tecc_forms[i].shape[0] == COUNT) handle->shapes[i][0] = rows;
    }
    TRY(tecc_copy(arrays[TOKENS], tecc_on_host(arrays[TOKENS], tokens + first)));
    TRY(tecc_layers(arrays, handle->position + first, rows));
  }
${predict}
  TRY(tecc_copy(tecc_on_host(arrays[LOGITS], logits), arrays[LOGITS]));
  handle->position += count;
  return 0;
}

void ${name}_reset(${name} *handle) {
  if (handle) handle->position = 0;
}

int64_t ${name}_position(const ${name} *handle) { return handle ? handle->position : 0; }

int64_t ${name}_vocabulary_size(void) { return VOCABULARY; }

void ${name}_free(${name} *handle) {
  for (int i = 0; handle && i < ARRAYS; i++) tecc_release(handle->owned[i]);
  free(handle);
}
