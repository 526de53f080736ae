/* Appended to the C runtime, to run the VM with no device. */

char *tecc_error_buffer_v1(void) {
  static char text[ERROR_BYTES];
  return text;
}

/* Returns a failure's code, or 0 with the depth of the stack in details[0]. */
int compute_alone(const int64_t *code, const int64_t *cells, int64_t *stack, int64_t *slots,
                  int64_t *details) {
  Program program = {.code = code};
  Machine machine = {&program, cells, details, code, stack, slots, NULL, NULL};
  TRY(compute(&machine));
  details[0] = machine.top - stack;
  return 0;
}
