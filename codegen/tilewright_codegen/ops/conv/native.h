/* A grouped convolution of the image x with the filter w into y, or one of its gradients. The sizes always describe
   the forward problem, and c and k count channels over all groups.

   direction            reads       out is
   "forward"            x and w     y
   "backward_data"      dy and w    the gradient of x
   "backward_weight"    x and dy    the gradient of w */
typedef struct tw_conv_args {
    size_t size;
    tw_options options;
    int64_t n, c, k, groups;
    size_t rank; /* 1 to 3: how many entries of the next six count */
    int64_t image[3], filter[3], stride[3], pad[3], pad_end[3], dilation[3];
    const char *direction, *dtype, *out_dtype, *layout;
    const void *x, *w, *dy;
    void* out;
    /* NULL for the layout's. Else 3 + rank strides: x (G, N, C/G, ...), w (G, K/G, C/G, ...), y (G, N, K/G, ...). */
    const int64_t *x_strides, *w_strides, *y_strides;
    const void* bias;
    const char *bias_dtype, *activation, *epilogue;
    const tw_operand* operands;
    size_t operand_count;
    const char* precision; /* "tf32" lets f32 inputs be rounded to TF32 */
    int64_t output_padding[3]; /* for tw_conv_transpose */
} tw_conv_args;

/* Forward, in two dimensions, on dense f32 arrays in nchw. `pad_end` follows `pad`. */
static inline tw_conv_args tw_conv_defaults(void) {
    tw_conv_args args;
    int axis;
    memset(&args, 0, sizeof args);
    args.size = sizeof args;
    args.options.deterministic = 1;
    args.groups = 1;
    args.rank = 2;
    for (axis = 0; axis < 3; ++axis) {
        args.stride[axis] = args.dilation[axis] = 1;
        args.pad_end[axis] = TW_DEFAULT;
    }
    return args;
}

TW_API tw_status tw_conv(const tw_library* library, const tw_conv_args* args);

/* The transposed convolution of x with w into out. Here c and `image` describe x, k counts the channels of out, and
   the axes of w are (G, C/G, K/G, ...). `direction` and `dy` stay NULL. */
TW_API tw_status tw_conv_transpose(const tw_library* library, const tw_conv_args* args);
