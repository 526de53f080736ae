/* Arrays on the host and on devices, described by DLTensors that the caller may have changed. */

enum { CACHE_LINE = 64 };

typedef struct {
  DLTensor tensor;
  Buffer buffer; /* On the host it has no device, and its handle is the memory. */
  int64_t shape[];
} Array;

static int64_t element_bytes(DLDataType dtype) { return dtype.bits / 8 * dtype.lanes; }

/* No strides means contiguous. */
static int64_t stride_of(const DLTensor *array, int dimension) {
  if (array->strides) return array->strides[dimension];
  uint64_t stride = 1;
  for (int i = dimension + 1; i < array->ndim; i++) stride *= array->shape[i];
  return stride;
}

static bool is_contiguous(const DLTensor *array) {
  DLTensor dense = {.ndim = array->ndim, .shape = array->shape};
  for (int i = 0; i < array->ndim; i++)
    if (array->shape[i] != 1 && stride_of(array, i) != stride_of(&dense, i)) return false;
  return true;
}

static bool has_shape(const DLTensor *array) {
  if (array->ndim < 0 || (array->ndim && !array->shape)) return false;
  for (int i = 0; i < array->ndim; i++)
    if (array->shape[i] < 0) return false;
  return true;
}

/* Counts the bytes from its start to its end. Gives -1 if it steps backwards, or too far. */
static int64_t span_of(const DLTensor *array) {
  for (int i = 0; i < array->ndim; i++)
    if (array->shape[i] == 0) return 0;
  int64_t span = 1, reach;
  for (int i = 0; i < array->ndim; i++)
    if (__builtin_mul_overflow(array->shape[i] - 1, stride_of(array, i), &reach) || reach < 0 ||
        __builtin_add_overflow(span, reach, &span))
      return -1;
  return __builtin_mul_overflow(span, element_bytes(array->dtype), &span) ? -1 : span;
}

/* Returns what is wrong with an array, or NULL. For one on a device, it finds the buffer. */
static const char *flaw_of(const DLTensor *array, Buffer *buffer) {
  if (!array) return "is NULL; pass the address of a DLTensor";
  if (!has_shape(array)) return "has no valid shape; give it ndim sizes that are 0 or more";
  if (array->device.device_type != kDLOpenCL) return NULL;
  if (!find_buffer(array->data, buffer))
    return "has been freed, or belongs to another OpenCL context; make it with tecc_array_new";
  int number = array->device.device_id;
  if (number < 0 || number >= driver.count || driver.devices[number] != buffer->device)
    return "is not on the device that it names; move it with tecc_array_copy";
  if (array->byte_offset)
    return "does not start where its buffer does; leave byte_offset at 0 on a device";
  int64_t span = span_of(array);
  if (span < 0 || span > buffer->size)
    return "reaches outside its buffer; make an array of that size with tecc_array_new";
  return NULL;
}

static int make_memory(Array *array) {
  Device *device;
  TRY(device_at(array->tensor.device, &device));
  int64_t size = span_of(&array->tensor);
  if (size < 0) return fail("the array would have too many elements; use a smaller shape");
  if (device) {
    TRY(allocate(device, size, &array->buffer));
    int result = list_buffer(&array->buffer);
    if (result) release(&array->buffer);
    return result;
  }
  if (!posix_memalign(&array->buffer.handle, CACHE_LINE, size ? size : 1)) return 0;
  return fail("cannot allocate %" PRId64 " bytes; use a smaller shape", size);
}

static int new_array(DLTensor model, Array **made) {
  if (!has_shape(&model))
    return fail("the shape is not valid; pass ndim sizes that are 0 or more");
  if (model.dtype.bits % 8 || !element_bytes(model.dtype))
    return fail("the dtype is not valid; use whole bytes, as in {kDLFloat, 32, 1}");
  Array *array = *made = calloc(1, sizeof *array + model.ndim * sizeof *array->shape);
  if (!array) return out_of_memory();
  for (int i = 0; i < model.ndim; i++) array->shape[i] = model.shape[i];
  array->tensor = model;
  array->tensor.shape = array->shape;
  TRY(make_memory(array));
  array->tensor.data = array->buffer.handle;
  return 0;
}

SHARED DLTensor *tecc_array_new(int ndim, const int64_t *shape, DLDataType dtype, DLDevice device) {
  DLTensor model = {.device = device, .ndim = ndim, .dtype = dtype, .shape = (int64_t *)shape};
  Array *array = NULL;
  if (!new_array(model, &array)) return &array->tensor;
  free(array);
  return NULL;
}

SHARED void tecc_array_free(DLTensor *tensor) {
  Array *array = (Array *)tensor;
  if (!array) return;
  if (!array->buffer.device) {
    free(array->buffer.handle);
  } else if (!driver.is_inherited) {
    unlist_buffer(&array->buffer);
    release(&array->buffer);
  }
  free(array);
}

/* Checks one side of a copy, and finds its memory. */
static int copy_side(const char *title, const DLTensor *array, Buffer *buffer) {
  Device *device = NULL;
  if (array) TRY(device_at(array->device, &device));
  const char *flaw = flaw_of(array, buffer);
  if (flaw) return fail("the %s of a copy %s", title, flaw);
  int64_t size = span_of(array);
  if (size < 0 || (size && !is_contiguous(array)))
    return fail("the %s of a copy should be contiguous; leave its strides NULL", title);
  if (size && !array->data)
    return fail("the %s of a copy has no data; point it at its elements", title);
  if (!device) buffer->handle = (void *)((uintptr_t)array->data + array->byte_offset);
  return 0;
}

static bool are_alike(const DLTensor *a, const DLTensor *b) {
  if (a->ndim != b->ndim || memcmp(&a->dtype, &b->dtype, sizeof a->dtype)) return false;
  return !a->ndim || !memcmp(a->shape, b->shape, a->ndim * sizeof *a->shape);
}

SHARED int tecc_array_copy(DLTensor *to, const DLTensor *from) {
  Buffer destination = {0}, source = {0};
  TRY(copy_side("destination", to, &destination));
  TRY(copy_side("source", from, &source));
  if (!are_alike(to, from))
    return fail("cannot copy between arrays of different shapes or dtypes; "
                "make the destination with the shape and dtype of the source");
  int64_t size = span_of(from);
  if (size == 0) return 0;
  if (destination.device && source.device) return copy_buffer(&destination, &source, size);
  if (destination.device) return write_buffer(&destination, source.handle, size);
  if (source.device) return read_buffer(destination.handle, &source, size);
  memmove(destination.handle, source.handle, size);
  return 0;
}
