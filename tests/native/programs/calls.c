/* Uses a CPU library as a program would, rightly and wrongly, from several threads. Prints nothing if all is well. */
#include "check.h"

#include <math.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#define GATE "where(0<gate<=16, -up, s)*.5+bias"

static float* numbers(size_t count, unsigned seed) {
    void* memory;
    CHECK(!posix_memalign(&memory, 64, (count + 1) * sizeof(float)));
    for (size_t i = 0; i < count; ++i) ((float*)memory)[i] = (float)((seed = seed * 1103515245 + 12345) >> 16 & 7) - 3;
    return memory;
}

static float dot(const float* a, int a_step, const float* b, int b_step, int k) {
    float sum = 0;
    for (int i = 0; i < k; ++i) sum += a[i * a_step] * b[i * b_step];
    return sum;
}

static tw_gemm_args product(int m, int n, int k, const float* a, const float* b, float* out) {
    tw_gemm_args args = tw_gemm_defaults();
    args.m = m, args.n = n, args.k = k, args.a = a, args.b = b, args.out = out;
    return args;
}

/* B is transposed, A is off its alignment, and out has a gap after each row, which must stay as it is. */
static void multiply(int m, int n, int k, float alpha) {
    float *a = numbers(m * k + 1, 1), *b = numbers(k * n, 2), *bias = numbers(n, 3);
    float *out = numbers(m * (n + 1), 4), *before = numbers(m * (n + 1), 4);
    tw_gemm_args args = product(m, n, k, a + 1, b, out);
    args.layout = "rcr", args.ldc = n + 1, args.alpha = alpha, args.beta = 2, args.bias = bias,
    args.activation = "relu";
    CHECK(tw_gemm(kernels_library(), &args) == TW_OK);
    for (int at = 0; at < m * (n + 1); ++at) {
        const int i = at / (n + 1), j = at % (n + 1);
        CHECK(out[at] == (j == n
                              ? before[at]
                              : fmaxf(alpha * dot(a + 1 + i * k, 1, b + j * k, 1, k) + 2 * before[at] + bias[j], 0)));
    }
    free(a), free(b), free(bias), free(out), free(before);
}

/* Each row has a whole block of 7s and a partial one of -14s, so its codes are those of 448 and -448. */
static void quantize(void) {
    float x[2][130], scales[2][2];
    unsigned char out[2][130];
    const int64_t by_columns[] = {1, 2};
    for (int i = 0; i < 2 * 130; ++i) x[i / 130][i % 130] = i % 130 < 128 ? 7.0f : -14.0f;
    tw_quantize_args args = tw_quantize_defaults();
    args.m = 2, args.k = 130, args.x = x, args.out = out, args.scales = *scales, args.scales_strides = by_columns;
    CHECK(tw_quantize(kernels_library(), &args) == TW_OK);
    CHECK(scales[0][1] == 1 / 64.0f && scales[1][0] == 1 / 32.0f && out[1][127] == 0x7e && out[1][129] == 0xfe);
    args.scales = x[1];
    CHECK(tw_quantize(kernels_library(), &args) == TW_INVALID_ARGUMENT);
}

/* B is in two parts, and out is the operand, which has a buffer's name. */
static void gate(int m, int n, int k, float s) {
    float *a = numbers(m * k, 1), *b = numbers(k * n, 2), *b1 = numbers(k * n, 3), *out = numbers(m * n, 4),
          *skip = numbers(m * n, 4);
    const tw_operand operands[] = {{.name = "bias", .kind = "full", .address = out},
                                   {.name = "s", .kind = "scalar", .value = s}};
    tw_gemm_args args = product(m, 2 * n, k, a, b, out);
    args.part_count = 2, args.parts[0] = args.parts[1] = n, args.b1 = b1;
    args.epilogue = GATE, args.operands = operands, args.operand_count = 2;
    CHECK(tw_gemm(kernels_library(), &args) == TW_OK);
    for (int at = 0; at < m * n; ++at) {
        const float gate = dot(a + at / n * k, 1, b + at % n, n, k), up = dot(a + at / n * k, 1, b1 + at % n, n, k);
        CHECK(out[at] == (0 < gate && gate <= 16 ? -up : s) * 0.5f + skip[at]);
    }
    free(a), free(b), free(b1), free(out), free(skip);
}

static void convolve(void) {
    enum { C = 3, K = 5, WIDTH = 9, TAPS = 3, OUT = 5 };
    float *x = numbers(WIDTH * C, 1), *w = numbers(K * TAPS * C, 2), *skip = numbers(OUT * K, 3),
          *y = numbers(OUT * K, 4);
    const tw_operand operand = {.name = "r", .kind = "full", .address = skip};
    tw_conv_args args = tw_conv_defaults();
    args.n = 1, args.c = C, args.k = K, args.rank = 1, args.image[0] = WIDTH, args.filter[0] = TAPS, args.stride[0] = 2,
    args.pad[0] = 1;
    args.layout = "nhwc", args.x = x, args.w = w, args.out = y;
    args.epilogue = "r + silu(acc)", args.operands = &operand, args.operand_count = 1;
    CHECK(tw_conv(kernels_library(), &args) == TW_OK);
    for (int at = 0; at < OUT * K; ++at) {
        float sum = 0;
        for (int tap = 0, place = at / K * 2 - 1; tap < TAPS; ++tap, ++place)
            if (place >= 0 && place < WIDTH) sum += dot(x + place * C, 1, w + (at % K * TAPS + tap) * C, 1, C);
        CHECK(fabsf(y[at] - skip[at] - sum / (1 + expf(-sum))) < 1e-4f);
    }
    args.options.batch_invariant = 1;
    REFUSED(tw_conv(kernels_library(), &args), TW_INVALID_ARGUMENT, "batch_invariant");
    free(x), free(w), free(skip), free(y);
}

static void convolve_transposed(void) {
    enum { C = 3, K = 5, WIDTH = 4, TAPS = 3, OUT = 8 };
    float *x = numbers(WIDTH * C, 1), *w = numbers(C * TAPS * K, 2), *bias = numbers(K, 3), *y = numbers(OUT * K, 4);
    tw_conv_args args = tw_conv_defaults();
    args.n = 1, args.c = C, args.k = K, args.rank = 1, args.image[0] = WIDTH, args.filter[0] = TAPS, args.stride[0] = 2,
    args.pad[0] = 1, args.output_padding[0] = 1;
    args.layout = "nhwc", args.x = x, args.w = w, args.bias = bias, args.out = y;
    CHECK(tw_conv_transpose(kernels_library(), &args) == TW_OK);
    for (int at = 0; at < OUT * K; ++at) {
        float sum = bias[at % K];
        for (int place = 0, tap = at / K + 1; place < WIDTH; ++place, tap -= 2)
            if (tap >= 0 && tap < TAPS) sum += dot(x + place * C, 1, w + tap * K + at % K, TAPS * K, C);
        CHECK(fabsf(y[at] - sum) < 1e-4f);
    }
    REFUSED(tw_conv(kernels_library(), &args), TW_INVALID_ARGUMENT, "output_padding");
    free(x), free(w), free(bias), free(y);
}

/* Imports random AWQ tensors, and gives the numbers that they stand for too. */
static tw_weight* quantised(int experts, int k, int n, unsigned seed, float* dense) {
    static const int PLACES[] = {0, 4, 1, 5, 2, 6, 3, 7};
    uint32_t codes[2048], zeros[256];
    float* scales = numbers(experts * k / 32 * n, seed);
    for (int i = 0; i < 2048; ++i) zeros[i / 8] = codes[i] = seed = seed * 1103515245 + 12345;
    for (int at = 0; at < experts * k * n; ++at) {
        const int group = at / n / 32 * n + at % n, shift = 4 * PLACES[at % 8];
        dense[at] = ((int)(codes[at / 8] >> shift & 15) - (int)(zeros[group / 8] >> shift & 15)) *
                    (scales[group] /= at / n % 32 ? 1 : 16);
    }
    const tw_tensor tensors[] = {{"qweight", "I32", codes, 3, {experts, k, n / 8}},
                                 {"scales", "F32", scales, 3, {experts, k / 32, n}},
                                 {"qzeros", "I32", zeros, 3, {experts, k / 32, n / 8}}};
    tw_weight* weight;
    REFUSED(tw_weight_import(kernels_library(), "awq", tensors, 2, 0, &weight), TW_INVALID_ARGUMENT, "qzeros");
    CHECK(tw_weight_import(kernels_library(), "awq", tensors, 3, 0, &weight) == TW_OK);
    free(scales);
    return weight;
}

static void use_weights(void) {
    enum { T = 3, E = 2, H = 64, I = 32 };
    float *x = numbers(T * H, 1), *out = numbers(T * H, 2), gate_up[E][H][2 * I], down[E][I][H], single[H * H];
    tw_weight *first = quantised(E, H, 2 * I, 3, (float*)gate_up), *second = quantised(E, I, H, 4, (float*)down),
              *one = quantised(1, H, H, 5, single);
    tw_gemm_args plain = product(T, H, H, x, NULL, out);
    plain.weights[0] = one;
    CHECK(tw_gemm(kernels_library(), &plain) == TW_OK);
    for (int at = 0; at < T * H; ++at) CHECK(out[at] == dot(x + at / H * H, 1, single + at % H, H, H));
    plain.k = 32;
    REFUSED(tw_gemm(kernels_library(), &plain), TW_INVALID_ARGUMENT, "(1, 64, 64), but the call needs (1, 32, 64)");

    const int32_t ends[] = {1, T}, ids[] = {0, 1, 1};
    tw_grouped_gemm_args grouped = tw_grouped_gemm_defaults();
    grouped.m = T, grouped.n = 2 * I, grouped.k = H, grouped.groups = E;
    grouped.a = x, grouped.weight = first, grouped.offsets = ends, grouped.out = out;
    CHECK(tw_grouped_gemm(kernels_library(), &grouped) == TW_OK);
    float inner[T][I];
    for (int at = 0; at < T * H; ++at)
        CHECK(out[at] == dot(x + at / H * H, 1, (float*)gate_up[ids[at / H]] + at % H, H, H));
    for (int at = 0; at < T * I; ++at)
        inner[at / I][at % I] = fmaxf(out[at / I * H + at % I], 0) * out[at / I * H + I + at % I];

    const float shares[] = {1, 0.5f, 2};
    tw_experts_args layer = tw_experts_defaults();
    layer.tokens = T, layer.experts = E, layer.top = 1, layer.hidden = H, layer.intermediate = I,
    layer.epilogue = "relu(gate) * up";
    layer.x = x, layer.ids = ids, layer.weights = shares, layer.gate_up_weight = first, layer.down_weight = second,
    layer.out = out;
    CHECK(tw_experts(kernels_library(), &layer) == TW_OK);
    for (int at = 0; at < T * H; ++at)
        CHECK(fabsf(out[at] - shares[at / H] * dot(inner[at / H], 1, (float*)down[ids[at / H]] + at % H, H, I)) <
              0.01f);
    layer.down_weight = NULL;
    REFUSED(tw_experts(kernels_library(), &layer), TW_INVALID_ARGUMENT, "all must be");
    tw_weight_destroy(first), tw_weight_destroy(second), tw_weight_destroy(one), free(x), free(out);
}

static void refuse_calls(void) {
    const tw_library* library = kernels_library();
    float* memory = numbers(1024, 1);
    const tw_gemm_args good = product(4, 4, 4, memory, memory + 16, memory + 32);
    tw_gemm_args args;
#define CHANGED(change) (args = good, change, tw_gemm(library, &args))
    CHECK(CHANGED(args.b = args.a) == TW_OK);
    CHECK(CHANGED((args.m = 0, args.a = args.out = NULL, args.dtype = "f16")) == TW_OK);
    CHECK(CHANGED((args.lda = args.ldc = 8, args.b = memory + 64, args.out = memory + 4)) == TW_OK);
    REFUSED(CHANGED((args.lda = args.ldc = 8, args.b = memory + 64, args.out = memory + 5)), TW_INVALID_ARGUMENT,
            "shares memory with a");
    REFUSED(CHANGED(args.out = memory + 31), TW_INVALID_ARGUMENT, "shares memory with b");
    REFUSED(CHANGED(args.ldc = 3), TW_INVALID_ARGUMENT, "with itself");
    REFUSED(CHANGED(args.b = NULL), TW_INVALID_ARGUMENT, "b has a null address");
    REFUSED(CHANGED(args.a = (char*)memory + 2), TW_INVALID_ARGUMENT, "a is not aligned");
    REFUSED(CHANGED(args.k = -1), TW_INVALID_ARGUMENT, "k must be at least 0");
    REFUSED(CHANGED(args.alpha = NAN), TW_INVALID_ARGUMENT, "alpha");
    REFUSED(CHANGED(args.scale_a = memory), TW_INVALID_ARGUMENT, "does not use it");
    REFUSED(CHANGED(args.size = 0), TW_INVALID_ARGUMENT, "defaults");
    REFUSED(CHANGED(args.dtype = "half"), TW_UNSERVED, "f16");
    REFUSED(CHANGED(args.epilogue = "acc * 3"), TW_UNSERVED, "epilogues:");
    REFUSED(CHANGED(args.epilogue = "relu(acc + skp)"), TW_INVALID_ARGUMENT, "column 12");
    REFUSED(CHANGED(args.options.target = "gfx942"), TW_UNSERVED, "no target");
    REFUSED(tw_gemm(NULL, &good), TW_INVALID_ARGUMENT, "NULL");

    struct {
        tw_gemm_args args;
        int64_t more;
    } later = {good, 0};
    later.args.size = sizeof later;
    CHECK(tw_gemm(library, &later.args) == TW_OK);
    later.more = 1;
    REFUSED(tw_gemm(library, &later.args), TW_UNSERVED, "release");

    setenv("TILEWRIGHT_DISABLE", "cpu_packed", 1);
    REFUSED(tw_gemm(library, &good), TW_UNSERVED, "TILEWRIGHT_DISABLE");
    unsetenv("TILEWRIGHT_DISABLE");
    setenv("TILEWRIGHT_NUM_THREADS", "many", 1);
    REFUSED(tw_gemm(library, &good), TW_INVALID_ARGUMENT, "TILEWRIGHT_NUM_THREADS");
    setenv("TILEWRIGHT_NUM_THREADS", "3", 1);
    free(memory);
}

static void refuse_launches(void) {
    float* memory = numbers(4096, 1);
    tw_plan* plan;
    REFUSED(tw_plan_create(kernels_library(), "gemm m=4 n=4", NULL, &plan), TW_INVALID_ARGUMENT, "needs k=");
    CHECK(!plan && !tw_plan_instance(plan) &&
          !tw_instance_name(kernels_library(), tw_instance_count(kernels_library())));
    CHECK(tw_plan_create(kernels_library(), "gemm m=4 n=4 k=4 inca=2 incb=2 incc=2", NULL, &plan) == TW_OK);
    CHECK(tw_plan_workspace_bytes(plan) > 0 && tw_plan_workspace_bytes(plan) < 8192);
    tw_buffer buffers[] = {{"out", memory}, {"a", memory + 32}, {"b", memory + 64}, {"bias", memory + 96}};
    CHECK(tw_plan_launch(plan, buffers, 3, memory + 128, NULL) == TW_OK);
    REFUSED(tw_plan_launch(plan, buffers, 2, memory + 128, NULL), TW_INVALID_ARGUMENT, "b is missing");
    REFUSED(tw_plan_launch(plan, buffers, 4, memory + 128, NULL), TW_INVALID_ARGUMENT, "no buffer 'bias'");
    REFUSED(tw_plan_launch(plan, buffers, 3, NULL, NULL), TW_INVALID_ARGUMENT, "needs a workspace");
    REFUSED(tw_plan_launch(plan, buffers, 3, memory + 129, NULL), TW_INVALID_ARGUMENT, "not aligned");
    REFUSED(tw_plan_launch(plan, buffers, 3, memory + 80, NULL), TW_INVALID_ARGUMENT, "workspace shares");
    buffers[1].address = memory + 33;
    REFUSED(tw_plan_launch(plan, buffers, 3, memory + 128, NULL), TW_INVALID_ARGUMENT, "not aligned to 16");
    tw_plan_destroy(plan);
    free(memory);
}

static void* work(void* shared_plan) {
    float *a = numbers(64, 1), *out = numbers(64, 2);
    const tw_buffer buffers[] = {{"a", a}, {"b", a}, {"out", out}};
    CHECK(tw_plan_launch(shared_plan, buffers, 3, NULL, NULL) == TW_OK && out[9] == dot(a + 8, 1, a + 1, 8, 8));
    for (int i = 0; i < 20; ++i) multiply(1 + 7 * i, 40 - i, i, 0.5f), gate(3, 8 + i % 2, 5, (float)i);
    multiply(200, 130, 70, -1);
    convolve();
    convolve_transposed();
    use_weights();
    quantize();
    free(a), free(out);
    return NULL;
}

int main(void) {
    pthread_t threads[4];
    tw_plan* plan;
    CHECK(tw_plan_create(kernels_library(), "gemm m=8 n=8 k=8", "cpu", &plan) == TW_OK);
    for (int i = 0; i < 4; ++i) CHECK(!pthread_create(&threads[i], NULL, work, plan));
    for (int i = 0; i < 4; ++i) pthread_join(threads[i], NULL);
    tw_plan_destroy(plan);
    refuse_calls();
    refuse_launches();
    for (int i = 0; i < 1500; ++i) multiply(2, 3, 2, (float)i); /* more than the cache holds */
    int status = 1;
    if (!fork()) multiply(3, 5, 7, 1), _exit(0);
    wait(&status);
    return status != 0;
}
