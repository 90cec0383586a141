/* A small engine: lists its kernels, runs a two-layer network at any batch size, and checks it against plain loops. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels.h"

enum { INPUTS = 96, HIDDEN = 200, OUTPUTS = 10, LARGEST_BATCH = 1000000 };

typedef struct {
    int inputs, outputs, has_relu;
    float *weights, *bias;
} Layer;

/* Small whole numbers, so that every sum is exact. */
static float* filled(size_t count) {
    float* values = malloc(count * sizeof *values);
    if (!values) exit(2);
    for (size_t i = 0; i < count; ++i) values[i] = (float)(rand() % 5 - 2);
    return values;
}

/* The first call at a batch size chooses a kernel. Later ones reuse the choice. */
static tw_status run_layer(const Layer* layer, long batch, const float* x, float* y) {
    tw_gemm_args args = tw_gemm_defaults();
    args.m = batch;
    args.n = layer->outputs;
    args.k = layer->inputs;
    args.a = x;
    args.b = layer->weights;
    args.bias = layer->bias;
    args.activation = layer->has_relu ? "relu" : NULL;
    args.out = y;
    return tw_gemm(kernels_library(), &args);
}

static void run_row_plainly(const Layer* layer, const float* x, float* y) {
    for (int j = 0; j < layer->outputs; ++j) {
        y[j] = layer->bias[j];
        for (int k = 0; k < layer->inputs; ++k) y[j] += x[k] * layer->weights[k * layer->outputs + j];
        if (layer->has_relu && y[j] < 0) y[j] = 0;
    }
}

int main(int argc, char** argv) {
    char* rest = NULL;
    const long batch = argc == 2 ? strtol(argv[1], &rest, 10) : 0;
    if (batch < 1 || batch > LARGEST_BATCH || *rest) {
        fprintf(stderr, "usage: engine BATCH, from 1 to %d\n", LARGEST_BATCH);
        return 2;
    }
    for (size_t i = 0; i < tw_instance_count(kernels_library()); ++i) puts(tw_instance_name(kernels_library(), i));

    const Layer first = {INPUTS, HIDDEN, 1, filled(INPUTS * HIDDEN), filled(HIDDEN)};
    const Layer second = {HIDDEN, OUTPUTS, 0, filled(HIDDEN * OUTPUTS), filled(OUTPUTS)};
    float *x = filled(batch * INPUTS), *hidden = filled(batch * HIDDEN), *y = filled(batch * OUTPUTS);
    if (run_layer(&first, batch, x, hidden) != TW_OK || run_layer(&second, batch, hidden, y) != TW_OK) {
        fprintf(stderr, "%s\n", tw_last_error());
        return 1;
    }

    long wrong = 0;
    for (long row = 0; row < batch; ++row) {
        float between[HIDDEN], expected[OUTPUTS];
        run_row_plainly(&first, x + row * INPUTS, between);
        run_row_plainly(&second, between, expected);
        for (int j = 0; j < OUTPUTS; ++j) wrong += y[row * OUTPUTS + j] != expected[j];
    }
    printf("%ld of %ld outputs are wrong\n", wrong, batch * OUTPUTS);
    return wrong != 0;
}
