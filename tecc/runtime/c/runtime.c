/* The runtime of an OpenCL export: arrays, devices, and the stack VM.
 *
 * It is one translation unit, so all but its entry points are static. Those are weak. When several
 * exports are linked together, the first one's copy serves them all, and they share its devices.
 */

#define _XOPEN_SOURCE 700

#include <dlfcn.h>
#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "generated.h" /* DLPack's types, and the opcodes and limits that Python has. */

#include "api.h"
#include "cl.h"
#include "program.h"

#define SHARED __attribute__((weak, visibility("default")))
#define TRY(call)                                                                                  \
  do {                                                                                             \
    int result_ = (call);                                                                          \
    if (result_) return result_;                                                                   \
  } while (0)

/* This thread's text for tecc_last_error. The C face, which every export has, defines it. */
char *tecc_error_buffer_v1(void);

/* Leaves a message for tecc_last_error, and returns the result code that says so. */
__attribute__((format(printf, 1, 2))) static int fail(const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(tecc_error_buffer_v1(), ERROR_BYTES, format, values);
  va_end(values);
  return EXPLAINED;
}

static int out_of_memory(void) { return fail("out of memory; use smaller arrays"); }

/* Each part uses only those before it. */
#include "devices.c"

#include "buffers.c"

#include "arrays.c"

#include "kernels.c"

#include "vm.c"
