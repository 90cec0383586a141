/* out[t] is the sum over j of weights[t, j] * (f(x[t] @ gate_up[e] + bias[e]) @ down[e] + down_bias[e]),
   where e = ids[t, j], and f is the epilogue. With a gate, gate_up has twice `intermediate` columns.

   x and out are (tokens, hidden), and ids and weights (tokens, top). gate_up is (experts, hidden, columns) and down
   (experts, intermediate, hidden); `layout` has a letter for each of these two. */
typedef struct tw_experts_args {
    size_t size;
    tw_options options;
    int64_t tokens, experts, top, hidden, intermediate;
    const char *dtype, *out_dtype, *layout, *ids_dtype, *weights_dtype;
    const void *x, *ids, *weights, *gate_up, *down;
    const tw_weight *gate_up_weight, *down_weight; /* in place of gate_up and down */
    void* out;
    /* NULL for a dense array. Else a stride for each of its axes. */
    const int64_t *x_strides, *ids_strides, *weights_strides, *gate_up_strides, *down_strides, *out_strides;
    const void *bias, *down_bias;
    const char *bias_dtype, *down_bias_dtype, *epilogue, *gating;
    const tw_operand* operands;
    size_t operand_count;
    const char* precision; /* "tf32" lets f32 inputs be rounded to TF32 */
} tw_experts_args;

/* "silu(gate) * up" in f32, with i32 ids, f32 weights and the layout "cc" of torch.nn.Linear. */
static inline tw_experts_args tw_experts_defaults(void) {
    tw_experts_args args;
    memset(&args, 0, sizeof args);
    args.size = sizeof args;
    args.options.deterministic = 1;
    return args;
}

TW_API tw_status tw_experts(const tw_library* library, const tw_experts_args* args);
