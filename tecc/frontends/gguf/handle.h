/* A context of the model: the tokens so far, as each layer's keys and values. One thread at a time
 * may use a handle, and a program may have several. */
typedef struct ${name} ${name};

/* Makes an empty context with room for so many tokens, or for ${context} if that is 0.
 * If it fails it returns NULL, and tecc_last_error() says why. */
${name} *${name}_create(int64_t context);

/* Appends tokens, and writes the ${vocabulary} logits of the one to follow them. Returns 0, or else
 * leaves the context as it was and the reason in tecc_last_error(). */
int ${name}_forward(${name} *handle, const int32_t *tokens, int64_t count, float *logits);

/* Empties the context. */
void ${name}_reset(${name} *handle);

/* Counts the tokens in the context. */
int64_t ${name}_position(const ${name} *handle);

int64_t ${name}_vocabulary_size(void);

/* Does nothing for NULL. */
void ${name}_free(${name} *handle);
