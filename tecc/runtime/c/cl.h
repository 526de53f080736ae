/* The part of OpenCL 1.2 that the runtime uses, so that building an export needs no SDK. */

#ifdef __APPLE__
#define OPENCL_LIBRARY "/System/Library/Frameworks/OpenCL.framework/OpenCL"
#else
#define OPENCL_LIBRARY "libOpenCL.so.1"
#endif

typedef void *Handle; /* A platform, device, context, queue, buffer, program or kernel. */

enum {
  CL_BUILD_PROGRAM_FAILURE = -11,
  CL_MEM_READ_WRITE = 1,
  CL_DEVICE_TYPE_GPU = 4,
  CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 128,
  CL_PLATFORM_NAME = 0x902,
  CL_DEVICE_TYPE = 0x1000,
  CL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004,
  CL_DEVICE_MAX_WORK_ITEM_SIZES = 0x1005,
  CL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010,
  CL_DEVICE_SINGLE_FP_CONFIG = 0x101B,
  CL_DEVICE_LOCAL_MEM_SIZE = 0x1023,
  CL_DEVICE_COMPILER_AVAILABLE = 0x1028,
  CL_DEVICE_NAME = 0x102B,
  CL_DEVICE_DOUBLE_FP_CONFIG = 0x1032,
  CL_PROGRAM_BUILD_LOG = 0x1183,
};
#define CL_DEVICE_TYPE_ALL 0xFFFFFFFFu

/* The last parameters of each query, and those of each command. */
#define ANSWER uint32_t name, size_t room, void *value, size_t *needed
#define EVENTS uint32_t wait_count, const Handle *wait_for, Handle *event

#define OPENCL_FUNCTIONS(X)                                                                        \
  X(int32_t, GetPlatformIDs, uint32_t room, Handle *platforms, uint32_t *count)                    \
  X(int32_t, GetPlatformInfo, Handle platform, ANSWER)                                             \
  X(int32_t, GetDeviceIDs, Handle platform, uint64_t type, uint32_t room, Handle *devices,         \
    uint32_t *count)                                                                               \
  X(int32_t, GetDeviceInfo, Handle device, ANSWER)                                                 \
  X(Handle, CreateContext, const intptr_t *properties, uint32_t count, const Handle *devices,      \
    void (*notify)(void), void *data, int32_t *status)                                             \
  X(Handle, CreateCommandQueue, Handle context, Handle device, uint64_t flags, int32_t *status)    \
  X(Handle, CreateBuffer, Handle context, uint64_t flags, size_t size, void *host,                 \
    int32_t *status)                                                                               \
  X(Handle, CreateProgramWithSource, Handle context, uint32_t count, const char **texts,           \
    const size_t *lengths, int32_t *status)                                                        \
  X(int32_t, BuildProgram, Handle program, uint32_t count, const Handle *devices,                  \
    const char *options, void (*notify)(void), void *data)                                         \
  X(int32_t, GetProgramBuildInfo, Handle program, Handle device, ANSWER)                           \
  X(Handle, CreateKernel, Handle program, const char *name, int32_t *status)                       \
  X(int32_t, SetKernelArg, Handle kernel, uint32_t position, size_t size, const void *value)       \
  X(int32_t, EnqueueNDRangeKernel, Handle queue, Handle kernel, uint32_t rank,                     \
    const size_t *offset, const size_t *size, const size_t *group, EVENTS)                         \
  X(int32_t, EnqueueWriteBuffer, Handle queue, Handle buffer, uint32_t is_blocking, size_t offset, \
    size_t size, const void *from, EVENTS)                                                         \
  X(int32_t, EnqueueReadBuffer, Handle queue, Handle buffer, uint32_t is_blocking, size_t offset,  \
    size_t size, void *to, EVENTS)                                                                 \
  X(int32_t, EnqueueCopyBuffer, Handle queue, Handle from, Handle to, size_t from_offset,          \
    size_t to_offset, size_t size, EVENTS)                                                         \
  X(int32_t, Finish, Handle queue)                                                                 \
  X(int32_t, ReleaseMemObject, Handle buffer)                                                      \
  X(int32_t, ReleaseKernel, Handle kernel)                                                         \
  X(int32_t, ReleaseProgram, Handle program)

typedef struct {
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
  OPENCL_FUNCTIONS(DECLARE)
} OpenCL;

/* The errors that a valid program can meet. */
static const char *status_text(int32_t status) {
  switch (status) {
    case -2: return "device not available";
    case -4: return "mem object allocation failure";
    case -5: return "out of resources";
    case -6: return "out of host memory";
    case -54: return "invalid work group size";
    case -55: return "invalid work item size";
    case -61: return "invalid buffer size";
    case -63: return "invalid global work size";
    default: return "error";
  }
}
