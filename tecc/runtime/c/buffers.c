/* Device memory. The buffers of arrays are listed, because a driver crashes on a stray handle. */

typedef struct {
  Handle handle; /* The `data` of its DLTensor. */
  Device *device;
  int64_t size;
  int64_t address; /* Made up, to detect overlap. No two listed buffers have the same one. */
  bool is_kept;    /* A constant outlives the calls that use it. */
} Buffer;

static struct {
  pthread_mutex_t lock;
  void *tree;
  uint64_t next_address;
} listed = {PTHREAD_MUTEX_INITIALIZER, NULL, 1 << 12};

static int allocate(Device *device, int64_t size, Buffer *buffer) {
  if (size > 0 && (uint64_t)size > device->most_buffer_bytes)
    return fail("%" PRId64 " bytes are needed, but '%s' allows a buffer %" PRIu64
                "; use smaller arrays, or compute the intermediate at its consumer",
                size, device->name, device->most_buffer_bytes);
  int32_t status;
  Handle handle =
      cl.CreateBuffer(device->context, CL_MEM_READ_WRITE, size > 0 ? size : 1, NULL, &status);
  *buffer = (Buffer){handle, device, size, 0, false};
  return check_status(device, "allocate memory", status);
}

/* The driver keeps the memory until the kernels that use it have run. */
static void release(Buffer *buffer) {
  if (buffer->handle) cl.ReleaseMemObject(buffer->handle);
  buffer->handle = NULL;
}

static int write_buffer(const Buffer *to, const void *from, int64_t size) {
  Handle queue = to->device->queue;
  int32_t status = cl.EnqueueWriteBuffer(queue, to->handle, true, 0, size, from, 0, NULL, NULL);
  return check_status(to->device, "copy an array", status);
}

static int read_buffer(void *to, const Buffer *from, int64_t size) {
  Handle queue = from->device->queue;
  int32_t status = cl.EnqueueReadBuffer(queue, from->handle, true, 0, size, to, 0, NULL, NULL);
  return check_status(from->device, "copy an array", status);
}

static int copy_buffer(const Buffer *to, const Buffer *from, int64_t size) {
  if (to->handle == from->handle) return 0;
  if (to->device == from->device) {
    Handle queue = to->device->queue;
    int32_t status =
        cl.EnqueueCopyBuffer(queue, from->handle, to->handle, 0, 0, size, 0, NULL, NULL);
    return check_status(to->device, "copy an array", status);
  }
  void *on_host = malloc(size);
  int result = on_host ? read_buffer(on_host, from, size) : out_of_memory();
  if (!result) result = write_buffer(to, on_host, size);
  free(on_host);
  return result;
}

static int compare_handles(const void *left, const void *right) {
  uintptr_t a = (uintptr_t)((const Buffer *)left)->handle;
  uintptr_t b = (uintptr_t)((const Buffer *)right)->handle;
  return (a > b) - (a < b);
}

static int list_buffer(Buffer *buffer) {
  pthread_mutex_lock(&listed.lock);
  buffer->address = listed.next_address;
  listed.next_address += (buffer->size / 64 + 1) * 64;
  void *node = tsearch(buffer, &listed.tree, compare_handles);
  pthread_mutex_unlock(&listed.lock);
  return node ? 0 : out_of_memory();
}

static void unlist_buffer(Buffer *buffer) {
  pthread_mutex_lock(&listed.lock);
  tdelete(buffer, &listed.tree, compare_handles);
  pthread_mutex_unlock(&listed.lock);
}

static bool find_buffer(Handle handle, Buffer *found) {
  pthread_mutex_lock(&listed.lock);
  Buffer **node = tfind(&(Buffer){.handle = handle}, &listed.tree, compare_handles);
  if (node) *found = **node;
  pthread_mutex_unlock(&listed.lock);
  return node;
}
