/* Compiles a program's kernels for a device and launches them. Uploads its constants too. */

typedef struct Compiled {
  struct Compiled *next;
  Device *device;
  Buffer *constants;
  Handle kernels[];
} Compiled;

#define SPLIT "split the bound loops so that fewer threads share a work-group"
#define INNER "use smaller tiles, or compute the cached stages at a loop further in"

static uint64_t saturating_product(uint64_t a, uint64_t b) {
  return __builtin_mul_overflow(a, b, &a) ? UINT64_MAX : a;
}

static int check_kernel(const Device *device, const KernelInfo *info, const int64_t group[3]) {
  uint64_t threads = saturating_product(saturating_product(group[0], group[1]), group[2]);
  uint64_t private_bytes = saturating_product(info->private_bytes, threads);
  const struct {
    uint64_t needed, most;
    const char *what, *remedy;
  } needs[] = {
      {threads, device->most_threads, "threads in a work-group", SPLIT},
      {group[0], device->most_threads_along[0], "threads along threadIdx.x", SPLIT},
      {group[1], device->most_threads_along[1], "threads along threadIdx.y", SPLIT},
      {group[2], device->most_threads_along[2], "threads along threadIdx.z", SPLIT},
      {info->shared_bytes, device->most_shared_bytes, "bytes of shared memory", INNER},
      {private_bytes, MAX_PRIVATE_BYTES, "local bytes in a work-group", INNER},
  };
  for (size_t i = 0; i < sizeof needs / sizeof *needs; i++)
    if (needs[i].needed > needs[i].most)
      return fail("%sthe kernel needs %" PRIu64 " %s, but '%s' allows %" PRIu64 "; %s",
                  info->origin, needs[i].needed, needs[i].what, device->name, needs[i].most,
                  needs[i].remedy);
  if (info->needs_float64 && !device->float64_config)
    return fail("%s'%s' has no float64; use float32", info->origin, device->name);
  return 0;
}

static bool is_on_path(const char *command) {
  for (const char *folder = getenv("PATH"); folder && *folder;) {
    char path[4096];
    int length = strcspn(folder, ":");
    snprintf(path, sizeof path, "%.*s/%s", length, folder, command);
    if (!access(path, X_OK)) return true;
    folder += length + (folder[length] == ':');
  }
  return false;
}

static int explain_rejection(const Program *program, const Device *device, Handle built) {
  if (*program->calls)
    return fail("'%s' cannot compile the calls to %s; "
                "call OpenCL built-ins, with their own types",
                device->name, program->calls);
  size_t size = 0;
  cl.GetProgramBuildInfo(built, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
  char *log = calloc(size + 1, 1);
  if (!log) return out_of_memory();
  cl.GetProgramBuildInfo(built, device->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
  int result = fail("the driver rejected the generated source, which is a bug in tecc:\n%s", log);
  free(log);
  return result;
}

static int build_kernels(const Program *program, const Device *device, Handle *kernels) {
  bool is_exact = device->float32_config & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
  const char *options = is_exact ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
  const char *source = program->source;
  int32_t status;
  Handle built = cl.CreateProgramWithSource(device->context, 1, &source, NULL, &status);
  if (!status) status = cl.BuildProgram(built, 1, &device->id, options, NULL, NULL);
  for (int i = 0; i < program->kernel_count && !status; i++)
    kernels[i] = cl.CreateKernel(built, program->kernels[i].name, &status);
  int result = status == CL_BUILD_PROGRAM_FAILURE ? explain_rejection(program, device, built)
                                                  : check_status(device, "compile", status);
  for (int i = 0; result && i < program->kernel_count && kernels[i]; i++)
    cl.ReleaseKernel(kernels[i]);
  if (built) cl.ReleaseProgram(built); /* Its kernels keep it alive. */
  return result;
}

static int upload_constants(const Program *program, Device *device, Buffer *buffers) {
  for (int i = 0; i < program->constant_count; i++) {
    const Constant *constant = &program->constants[i];
    TRY(allocate(device, constant->size, &buffers[i]));
    if (constant->size) TRY(write_buffer(&buffers[i], constant->data, constant->size));
    buffers[i].is_kept = true;
  }
  return 0;
}

static int compile(const Program *program, Device *device, Compiled **made) {
  if (device->is_pocl && !is_on_path("ld")) /* PoCL would abort the process at the first launch. */
    return fail("the PoCL driver needs the linker 'ld', which is not on PATH; "
                "install binutils, for example with 'apt install binutils'");
  for (int i = 0; i < program->kernel_count; i++)
    TRY(check_kernel(device, &program->kernels[i], program->kernels[i].fixed_group));
  Compiled *compiled = calloc(1, sizeof *compiled + program->kernel_count * sizeof(Handle));
  Buffer *constants = calloc(program->constant_count + 1, sizeof *constants);
  int result =
      compiled && constants ? upload_constants(program, device, constants) : out_of_memory();
  if (!result && program->kernel_count) result = build_kernels(program, device, compiled->kernels);
  if (result) {
    for (int i = 0; constants && i < program->constant_count; i++) release(&constants[i]);
    free(constants);
    free(compiled);
    return result;
  }
  compiled->device = device;
  compiled->constants = constants;
  *made = compiled;
  return 0;
}

/* Compiles at the first call on each device. */
static int compiled_for(Program *program, Device *device, Compiled **found) {
  pthread_mutex_lock(&program->lock);
  Compiled **link = &program->compiled;
  while (*link && (*link)->device != device) link = &(*link)->next;
  int result = *link ? 0 : compile(program, device, link);
  *found = *link;
  pthread_mutex_unlock(&program->lock);
  return result;
}

/* `values` has buffer numbers and the bits of scalars, 3 group counts, then 3 group extents. */
static int launch(Device *device, Handle kernel, const KernelInfo *info, const int64_t *values,
                  const Buffer *buffers) {
  const int64_t *counts = values + info->argument_count, *extents = counts + 3;
  TRY(check_kernel(device, info, extents));
  size_t size[3], group[3];
  for (int axis = 0; axis < 3; axis++) {
    group[axis] = extents[axis];
    size[axis] = saturating_product(counts[axis], extents[axis]);
  }
  int32_t status = 0;
  pthread_mutex_lock(&device->lock);
  for (int i = 0; i < info->argument_count && !status; i++) {
    size_t width = info->argument_bytes[i];
    /* Every supported host is little-endian, so a narrow scalar is the start of its cell. */
    status = width ? cl.SetKernelArg(kernel, i, width, &values[i])
                   : cl.SetKernelArg(kernel, i, sizeof(Handle), &buffers[values[i]].handle);
  }
  if (!status)
    status = cl.EnqueueNDRangeKernel(device->queue, kernel, 3, NULL, size, group, 0, NULL, NULL);
  pthread_mutex_unlock(&device->lock);
  return check_status(device, "launch a kernel", status);
}
