/* Finds the OpenCL library and its devices, and keeps one command queue for each device. */

enum { MOST_PLATFORMS = 32, MOST_DEVICES = 256 };

typedef struct {
  Handle id;
  char name[256];
  bool is_pocl;
  size_t most_threads, most_threads_along[16];
  uint64_t most_buffer_bytes, most_shared_bytes, float32_config, float64_config;
  pthread_mutex_t lock; /* Held to open it, and from setting arguments to the launch. */
  Handle context, queue;
} Device;

static OpenCL cl;
static struct {
  pthread_once_t once;
  bool is_inherited;
  char trouble[512]; /* Why the library did not load. */
  int count;
  Device *devices[MOST_DEVICES];
} driver = {.once = PTHREAD_ONCE_INIT};

static bool load_library(void) {
  void *library = dlopen(OPENCL_LIBRARY, RTLD_NOW);
#define FIND(result, name, ...) &&(*(void **)&cl.name = dlsym(library, "cl" #name))
  if (library OPENCL_FUNCTIONS(FIND)) return true;
  snprintf(driver.trouble, sizeof driver.trouble, " (%s)", dlerror());
  return false;
}

/* A query that fails leaves its answer at zero. */
#define ASK(id, name, value) cl.GetDeviceInfo(id, CL_DEVICE_##name, sizeof(value), &(value), NULL)

static void add_device(Handle platform, Handle id) {
  uint32_t has_compiler = 0;
  ASK(id, COMPILER_AVAILABLE, has_compiler);
  Device *device = has_compiler && driver.count < MOST_DEVICES ? calloc(1, sizeof *device) : NULL;
  if (!device) return;
  char platform_name[256] = "";
  cl.GetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof platform_name, platform_name, NULL);
  device->id = id;
  device->is_pocl = strstr(platform_name, "Portable Computing Language");
  ASK(id, NAME, device->name);
  ASK(id, MAX_WORK_GROUP_SIZE, device->most_threads);
  ASK(id, MAX_WORK_ITEM_SIZES, device->most_threads_along);
  ASK(id, MAX_MEM_ALLOC_SIZE, device->most_buffer_bytes);
  ASK(id, LOCAL_MEM_SIZE, device->most_shared_bytes);
  ASK(id, SINGLE_FP_CONFIG, device->float32_config);
  ASK(id, DOUBLE_FP_CONFIG, device->float64_config);
  pthread_mutex_init(&device->lock, NULL);
  driver.devices[driver.count++] = device;
}

static void add_devices(Handle platform, bool wants_gpus) {
  Handle ids[MOST_DEVICES];
  uint32_t count;
  if (cl.GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MOST_DEVICES, ids, &count)) return;
  for (uint32_t i = 0; i < count && i < MOST_DEVICES; i++) {
    uint64_t type = 0;
    ASK(ids[i], TYPE, type);
    if ((bool)(type & CL_DEVICE_TYPE_GPU) == wants_gpus) add_device(platform, ids[i]);
  }
}

static void note_fork(void) { driver.is_inherited = true; }

static void find_devices(void) {
  Handle platforms[MOST_PLATFORMS];
  uint32_t count;
  /* The loader reports "no platform" as an error. */
  if (!load_library() || cl.GetPlatformIDs(MOST_PLATFORMS, platforms, &count)) return;
  pthread_atfork(NULL, NULL, note_fork);
  for (int wants_gpus = 1; wants_gpus >= 0; wants_gpus--)
    for (uint32_t i = 0; i < count && i < MOST_PLATFORMS; i++)
      add_devices(platforms[i], wants_gpus);
}

SHARED int tecc_opencl_device_count(void) {
  pthread_once(&driver.once, find_devices);
  return driver.count;
}

/* Explains an OpenCL status, unless it is success. */
static int check_status(const Device *device, const char *action, int32_t status) {
  if (!status) return 0;
  return fail("the OpenCL device '%s' could not %s: %s (%" PRId32 "); "
              "use smaller arrays or work-groups, or another device",
              device->name, action, status_text(status), status);
}

/* Call this before taking a lock, which a thread of the parent may have held. */
static int check_process(void) {
  if (!driver.is_inherited) return 0;
  return fail("OpenCL was in use before this process was forked, and drivers do not survive that; "
              "fork before the first use of OpenCL, or call exec in the child");
}

static int open_device(int number, Device **opened) {
  int count = tecc_opencl_device_count();
  if (count == 0)
    return fail("there is no OpenCL device %d; 0 were found%s; install your GPU's OpenCL "
                "driver, or one for the CPU: 'apt install pocl-opencl-icd ocl-icd-libopencl1'",
                number, driver.trouble);
  if (number < 0 || number >= count)
    return fail("there is no OpenCL device %d; %d were found; use a number below %d", number,
                count, count);
  TRY(check_process());
  Device *device = *opened = driver.devices[number];
  int32_t status = 0;
  pthread_mutex_lock(&device->lock);
  if (!device->context)
    device->context = cl.CreateContext(NULL, 1, &device->id, NULL, NULL, &status);
  if (!status && !device->queue)
    device->queue = cl.CreateCommandQueue(device->context, device->id, 0, &status);
  pthread_mutex_unlock(&device->lock);
  return check_status(device, "open the device", status);
}

/* Opens the OpenCL device at a place. For the host it gives NULL. */
static int device_at(DLDevice place, Device **device) {
  *device = NULL;
  if (place.device_type == kDLOpenCL) return open_device(place.device_id, device);
  if (place.device_type == kDLCPU && place.device_id == 0) return 0;
  return fail("{%d, %d} is not a device; use {kDLCPU, 0} or {kDLOpenCL, 0}",
              (int)place.device_type, (int)place.device_id);
}

SHARED const char *tecc_device_name(DLDevice place) {
  Device *device;
  return device_at(place, &device) ? NULL : device ? device->name : "CPU";
}

SHARED int tecc_device_sync(DLDevice place) {
  Device *device;
  TRY(device_at(place, &device));
  return device ? check_status(device, "finish its work", cl.Finish(device->queue)) : 0;
}
