/* What the kernel checks share. Each check runs one case on a variant and on the reference, from the same input. */
#ifndef TK_CHECKASM_H
#define TK_CHECKASM_H

#include "base/random.h"
#include "kernel/kernels.h"

typedef struct {
    const tk_kernels *variant;
    tk_random random;
    bool extreme;    /* in a quarter of the cases, values sit at the ends of their ranges */
    bool timing;     /* take a model's shape instead of a random one, and report the speed */
    char shape[128]; /* set by the check, for the report */
} check;

/* Zeroed and 64-byte aligned, of exactly this size, and freed after the case. */
void *allocate(size_t size_bytes);
float *random_floats(check *c, size_t count, float spread);

tk_record *allocate_records(tk_input_format format, int k, size_t stride);

/* What input i stands for, in the formats that the reference lacks. */
double input_of(tk_input_format format, const tk_record *records, size_t stride, int i);

/* Reports the case, and returns false. */
bool fail(const check *c, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool same_bytes(const check *c, const void *found, const void *wanted, size_t size_bytes);
bool close_floats(const check *c, const float *found, const float *wanted, size_t count, float tolerance);

/* With c->timing, repeats the statement that follows and prints its best rate. Otherwise runs it once. */
typedef struct {
    int runs;
    int64_t began_ns, last_ns, best_ns;
} stopwatch;
bool lap(const check *c, stopwatch *watch, double work, const char *unit);
#define TIMED(c, work, unit) for (stopwatch watch = {0}; lap(c, &watch, work, unit);)

bool check_quantize(check *c, int format);
bool check_matmul(check *c, int type);
bool check_combine(check *c, int which);
bool check_rms_norm(check *c, int unused);
bool check_to_f16(check *c, int unused);
bool check_rope(check *c, int adjacent);
bool check_page_weights(check *c, int unused);
bool check_layer_norm(check *c, int unused);
bool check_gelu(check *c, int unused);
bool check_convolve(check *c, int unused);
bool check_delta(check *c, int unused);
bool check_attention(check *c, int kind);
bool check_attention_of_large_numbers(check *c, int unused);
bool check_q8_page(check *c, int unused);

enum { ATTENTION_OF_A_TOKEN = 1, ATTENTION_Q8_0 = 2 }; /* flags */
enum { COMBINE_ADD, COMBINE_BLEND, COMBINE_SWIGLU, COMBINE_GEGLU, COMBINE_SIGMOID_GATE };

#endif
