/* What an export holds besides the runtime. These mirror the classes in Python. */

typedef struct {
  const char *title;
  bool is_array;
} Param;

typedef struct {
  const char *name;
  int argument_count;
  const uint8_t *argument_bytes; /* The width of each scalar argument, and 0 for each buffer. */
  int64_t fixed_group[3];
  int64_t shared_bytes, private_bytes;
  bool needs_float64;
  const char *origin; /* The start of a message about it. */
} KernelInfo;

typedef struct {
  const void *data;
  int64_t size;
} Constant;

/* Bytecode that has passed the verifier, and its kernels. */
typedef struct {
  int param_count;
  const Param *params;
  const int64_t *code;
  int stack_size, slot_count, buffer_count;
  int kernel_count;
  const KernelInfo *kernels;
  int constant_count;
  const Constant *constants;
  const char *source;
  const char *calls;         /* The functions that the user named, which a driver may not know. */
  pthread_mutex_t lock;      /* For `compiled`. */
  struct Compiled *compiled; /* A list with an item for each device that has run it. */
} Program;
