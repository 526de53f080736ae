/* The stack VM, as in vm.py. The verifier has passed the code, so nothing here checks it. */

typedef struct {
  Program *program;
  const int64_t *cells; /* For each argument, the address of a DLTensor or the bits of a scalar. */
  int64_t *details;     /* For the numbers in the message of a failure. */
  const int64_t *at;
  int64_t *top; /* The first free cell of the stack. */
  int64_t *slots;
  Buffer *buffers; /* The arguments, then temporaries and constants. */
  Compiled *compiled;
} Machine;

/* Arithmetic wraps and never traps. C gives that only for unsigned operands. */
static int64_t apply(Opcode opcode, int64_t a, int64_t b) {
  uint64_t x = a, y = b;
  int64_t quotient = 0, remainder = 0;
  if (opcode >= OP_FLOORDIV && opcode <= OP_TRUNCMOD && b) {
    quotient = b == -1 ? (int64_t)-x : a / b;
    remainder = b == -1 ? 0 : a % b;
  }
  bool was_rounded_up = remainder && (remainder < 0) != (b < 0);
  switch (opcode) {
    case OP_ADD: return x + y;
    case OP_SUB: return x - y;
    case OP_MUL: return x * y;
    case OP_FLOORDIV: return quotient - was_rounded_up;
    case OP_FLOORMOD: return was_rounded_up ? remainder + b : remainder;
    case OP_TRUNCDIV: return quotient;
    case OP_TRUNCMOD: return remainder;
    case OP_MIN: return a < b ? a : b;
    case OP_MAX: return a > b ? a : b;
    case OP_AND: return a & b;
    case OP_OR: return a | b;
    case OP_XOR: return a ^ b;
    case OP_SHL: return y < 64 ? x << y : 0;
    case OP_SHR: return a >> (y < 64 ? y : 63);
    case OP_LT: return a < b;
    case OP_LE: return a <= b;
    case OP_EQ: return a == b;
    default: return a != b;
  }
}

static int64_t wrap(int64_t value, int bits, bool is_signed) {
  uint64_t high = (uint64_t)value << (64 - bits);
  return is_signed ? (int64_t)high >> (64 - bits) : (int64_t)(high >> (64 - bits));
}

static const DLTensor *array_at(const Machine *machine, int position) {
  return (const DLTensor *)(intptr_t)machine->cells[position];
}

static int64_t field_of(const Machine *machine, int position, Field field, int dimension) {
  const DLTensor *array = array_at(machine, position);
  switch (field) {
    case FIELD_VALUE: return machine->cells[position];
    case FIELD_DEVICE: return array->device.device_type;
    case FIELD_DTYPE:
      return array->dtype.code | array->dtype.bits << 8 | (int64_t)array->dtype.lanes << 16;
    case FIELD_RANK: return array->ndim;
    case FIELD_SHAPE: return dimension < array->ndim ? array->shape[dimension] : 0;
    case FIELD_STRIDE: return dimension < array->ndim ? stride_of(array, dimension) : 0;
    default: return machine->buffers[position].address;
  }
}

/* Runs up to the next instruction that returns or needs the device. Returns 0, or a failure. */
static int compute(Machine *machine) {
  const int64_t *code = machine->program->code, *at = machine->at;
  int64_t *top = machine->top;
  while (*at > OP_RETURN && *at < OP_ALLOCATE) {
    Opcode opcode = *at;
    const int64_t *operands = at + 1;
    at = operands + OPERAND_COUNTS[opcode];
    switch (opcode) {
      case OP_PUSH: *top++ = operands[0]; break;
      case OP_LOAD: *top++ = machine->slots[operands[0]]; break;
      case OP_STORE: machine->slots[operands[0]] = *--top; break;
      case OP_ARG: *top++ = field_of(machine, operands[0], operands[1], operands[2]); break;
      case OP_JUMP: at = code + operands[0]; break;
      case OP_JUMP_IF:
      case OP_JUMP_UNLESS:
        if ((*--top != 0) == (opcode == OP_JUMP_IF)) at = code + operands[0];
        break;
      case OP_FAIL:
        memcpy(machine->details, top - operands[1], operands[1] * sizeof *top);
        return operands[0];
      case OP_SELECT:
        top -= 2;
        top[-1] = top[-1] ? top[0] : top[1];
        break;
      case OP_WRAP: top[-1] = wrap(top[-1], operands[0], operands[1]); break;
      default:
        top--;
        top[-1] = apply(opcode, top[-1], top[0]);
    }
  }
  machine->at = at;
  machine->top = top;
  return 0;
}

/* Runs one instruction that needs the device. */
static int use_device(Machine *machine) {
  Opcode opcode = machine->at[0];
  const int64_t *operands = machine->at + 1, operand = operands[0];
  machine->at = operands + OPERAND_COUNTS[opcode];
  Device *device = machine->compiled->device;
  int32_t word = 0;
  switch (opcode) {
    case OP_ALLOCATE: return allocate(device, *--machine->top, &machine->buffers[operand]);
    case OP_FREE: release(&machine->buffers[operand]); return 0;
    case OP_CONSTANT:
      machine->buffers[operand] = machine->compiled->constants[operands[1]];
      return 0;
    case OP_WRITE:
      word = *--machine->top;
      return write_buffer(&machine->buffers[operand], &word, sizeof word);
    case OP_READ:
      TRY(read_buffer(&word, &machine->buffers[operand], sizeof word));
      *machine->top++ = word;
      return 0;
    default: {
      const KernelInfo *info = &machine->program->kernels[operand];
      machine->top -= info->argument_count + 6;
      Handle kernel = machine->compiled->kernels[operand];
      return launch(device, kernel, info, machine->top, machine->buffers);
    }
  }
}

/* Finds the buffer of each array, and their device. The bytecode makes all the other checks. */
static int take_arguments(Machine *machine, Device **device) {
  const Program *program = machine->program;
  int number = -1;
  TRY(check_process());
  for (int i = 0; i < program->param_count; i++) {
    if (!program->params[i].is_array) continue;
    const DLTensor *array = array_at(machine, i);
    const char *flaw = flaw_of(array, &machine->buffers[i]);
    if (flaw) return fail("%s %s", program->params[i].title, flaw);
    if (!machine->buffers[i].device) continue;
    if (number >= 0 && number != array->device.device_id)
      return fail("the arrays are on different OpenCL devices: [%d, %d]; "
                  "copy them to one device",
                  number, (int)array->device.device_id);
    number = array->device.device_id;
  }
  return open_device(number < 0 ? 0 : number, device);
}

static int run(Machine *machine) {
  Device *device;
  TRY(take_arguments(machine, &device));
  TRY(compute(machine));
  TRY(compiled_for(machine->program, device, &machine->compiled));
  while (*machine->at != OP_RETURN) {
    TRY(use_device(machine));
    TRY(compute(machine));
  }
  return 0;
}

/* Has the calling convention of a compiled CPU function. The number in its name is that of the
 * layout of `Program`, since the copy that runs may come from another export. */
SHARED int32_t tecc_run_program_v1(Program *program, const int64_t *cells, int64_t *details) {
  int64_t *words = calloc(program->slot_count + program->stack_size + 1, sizeof *words);
  Buffer *buffers = calloc(program->buffer_count + 1, sizeof *buffers);
  int result;
  if (words && buffers) {
    int64_t *stack = words + program->slot_count;
    result = run(&(Machine){program, cells, details, program->code, stack, words, buffers, NULL});
    /* A failure leaves temporaries behind. */
    for (int i = program->param_count; i < program->buffer_count; i++)
      if (!buffers[i].is_kept) release(&buffers[i]);
  } else {
    result = out_of_memory();
  }
  free(words);
  free(buffers);
  return result;
}
