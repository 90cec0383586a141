// The C side of convolution. It follows tilewright/ops/conv/problem.py and transposed.py.

// A transposed convolution has the fields and the tensors of its opposite's backward-data, whose x is its own y.
enum { FORWARD, BACKWARD_DATA, BACKWARD_WEIGHT, TRANSPOSED };
enum { NCHW, NHWC, GNHWC };
enum { TENSOR_X, TENSOR_W, TENSOR_Y };  // the keys and the fields of these three stand in this order
enum { IMAGE, FILTER, STRIDE, PAD, PAD_END, DILATION, OUTPUT };  // and so do these

static const char* const CONV_DIRECTIONS[] = {"forward", "backward_data", "backward_weight", NULL};
static const char* const CONV_BUFFERS[][3] = {
    {"x", "w", "out"}, {"out", "w", "dy"}, {"x", "out", "dy"}, {"out", "w", "x"}};

static tw_status settle_conv_layout(const Problem* problem, int* layout) {
    const char* const* const spellings[] = {
        (const char* const[]){"ncw", "nchw", "ncdhw", "ngcw", "ngchw", "ngcdhw", NULL},
        (const char* const[]){"nwc", "nhwc", "ndhwc", "nwgc", "nhwgc", "ndhwgc", "channels_last", NULL},
        (const char* const[]){"gnwc", "gnhwc", "gndhwc", NULL},
    };
    const char* text = text_or(problem, CONV_LAYOUT, "nchw");
    for (*layout = 0; *layout < COUNT(spellings); ++*layout)
        if (place_among(text, spellings[*layout]) >= 0) return TW_OK;
    return invalid("layout must be one of nchw, nhwc, gnhwc, not '%.60s'", text);
}

static tw_status settle_output(int64_t window[OUTPUT + 1][3], int axis, int64_t reach) {
    const int64_t padded = window[PAD][axis] + window[IMAGE][axis] + window[PAD_END][axis];
    if (reach > padded) return invalid("the filter is larger than the padded image along axis %d", axis);
    window[OUTPUT][axis] = (padded - reach) / window[STRIDE][axis] + 1;
    return TW_OK;
}

// The row of the output holds the output padding at first.
static tw_status settle_transposed_output(int64_t window[OUTPUT + 1][3], int axis, int64_t reach) {
    const int64_t size = window[IMAGE][axis], stride = window[STRIDE][axis], more = window[OUTPUT][axis];
    if (more >= larger(stride, window[DILATION][axis]))
        return invalid("output_padding along axis %d must be below the stride or the dilation", axis);
    if (size < 1) return invalid("the image is empty along axis %d; a transposed convolution needs a pixel", axis);
    const int64_t output = times(size - 1, stride) + reach - window[PAD][axis] - window[PAD_END][axis] + more;
    if (output < 1) return invalid("the padding leaves an output of %" PRId64 " pixels along axis %d", output, axis);
    window[IMAGE][axis] = output;
    window[OUTPUT][axis] = size;
    window[PAD_END][axis] += more / stride * stride;
    return TW_OK;
}

static tw_status settle_window(Problem* problem, int rank, int direction, int64_t window[OUTPUT + 1][3]) {
    for (int row = IMAGE; row <= OUTPUT; ++row) {
        const int key = row == OUTPUT ? CONV_OUTPUT_PADDING : CONV_IMAGE + row, count = problem->given.values[key].count;
        const int64_t least = row == FILTER || row == STRIDE || row == DILATION;
        if (count > 1 && count != rank)
            return invalid("%s has %d values for an image of %d axes", key_name(problem, key), count, rank);
        for (int axis = 0; axis < rank; ++axis)
            TRY(whole_number(problem, key, count > 1 ? axis : 0, least, row == PAD_END ? window[PAD][axis] : least,
                             &window[row][axis]));
    }
    for (int axis = 0; axis < rank; ++axis) {
        const int64_t reach = times(window[FILTER][axis] - 1, window[DILATION][axis]) + 1;
        TRY((direction == TRANSPOSED ? settle_transposed_output : settle_output)(window, axis, reach));
    }
    for (int row = IMAGE; row <= OUTPUT; ++row) {  // fields always have three axes, the missing ones first
        const int64_t unit = row != PAD && row != PAD_END;
        set_fields(problem, CONV_FIELD_IMAGE_D + 3 * row, (int64_t[]){unit, unit, unit}, 3);
        set_fields(problem, CONV_FIELD_IMAGE_D + 3 * row + 3 - rank, window[row], rank);
    }
    return TW_OK;
}

// The axes are the group, the outer one, the channel, and then those of space.
static void dense_tensor(const Array* array, int tensor, int layout, int64_t* strides) {
    static const int BEFORE_SPACE[][4] = {{1, 0, 2, -1}, {1, -1}, {0, 1, -1}, {0, 1, 2, -1}};
    const int form = tensor != TENSOR_W ? layout : layout == NCHW ? 3 : GNHWC;
    int order[MOST_AXES], count = 0;
    for (const int* axis = BEFORE_SPACE[form]; *axis >= 0; ++axis) order[count++] = *axis;
    for (int axis = 3; axis < array->rank; ++axis) order[count++] = axis;
    if (form == NHWC) order[count++] = 0;
    if (form == NHWC || form == GNHWC) order[count++] = 2;
    dense_strides(array->shape, order, array->rank, strides);
}

static int stride_field(const Array* array, int axis) { return axis < 3 ? axis : axis + MOST_AXES - array->rank; }

static tw_status settle_tensor(Problem* problem, int tensor, int key, int layout, Array* array) {
    if (!product_of(array->shape, array->rank)) unset(&problem->given, key);
    if (is_given(problem, key) && problem->given.values[key].count != array->rank)
        return invalid("%s needs %d values: for the group, then for each axis", key_name(problem, key), array->rank);
    dense_tensor(array, tensor, layout, array->strides);
    for (int axis = 0; axis < array->rank; ++axis)
        if (array->shape[axis] > 1)
            TRY(whole_number(problem, key, axis, -MOST_ELEMENTS, array->strides[axis], &array->strides[axis]));
    // Python holds dense strides to the same limit, even those of an empty tensor.
    for (int axis = 0; axis < array->rank; ++axis)
        if (array->shape[axis] > 1) TRY(check_range(key_name(problem, key), array->strides[axis], -MOST_ELEMENTS));
    TRY(add_array(problem, array));
    for (int axis = 0; axis < array->rank; ++axis)
        problem->fields[CONV_FIELD_X_STRIDE_G + MOST_AXES * tensor + stride_field(array, axis)] =
            (double)array->strides[axis];
    problem->fields[CONV_FIELD_X_ALIGN + tensor] = array->align;
    return TW_OK;
}

static tw_status settle_conv_epilogue(Problem* problem, int direction) {
    const bool takes_bias = direction == FORWARD || direction == TRANSPOSED;
    TRY(settle_epilogue(problem, takes_bias));
    const bool is_asked = has_bias(problem) || (!problem->has_formula && problem->fields[FIELD_ACTIVATION] != 0);
    problem->fields[CONV_FIELD_TRANSPOSED_EPILOGUE] = is_asked && direction == TRANSPOSED;
    if (is_asked && !takes_bias)
        return invalid("bias and activation belong to the forward direction, not to %s", problem->direction);
    if (direction == BACKWARD_WEIGHT && problem->has_formula)
        return invalid("an epilogue belongs to the forward and backward_data directions, not to backward_weight");
    return problem->is_gated ? invalid("a convolution takes no gate: its formula uses acc") : TW_OK;
}

static double real_product(const int64_t* values, int count) {
    return count ? (double)*values * real_product(values + 1, count - 1) : 1;
}

static tw_status settle_in_direction(Problem* problem, int direction) {
    const bool is_transposed = direction == TRANSPOSED;
    int64_t sizes[4], window[OUTPUT + 1][3] = {{0}}, given_align;
    int layout, align;
    for (int i = 0; i < 4; ++i) TRY(whole_number(problem, CONV_N + i, 0, CONV_N + i == CONV_GROUPS, 1, &sizes[i]));
    const int rank = problem->given.values[CONV_IMAGE].count;
    if (rank > 3) return invalid("an image has 1 to 3 axes, not %d", rank);
    TRY(settle_window(problem, rank, direction, window));
    const int64_t n = sizes[0], groups = sizes[3];
    const int64_t c = sizes[1 + is_transposed] / groups, k = sizes[2 - is_transposed] / groups;
    if (sizes[1] % groups || sizes[2] % groups)
        return invalid("groups=%" PRId64 " must divide the channels, c and k", groups);
    set_fields(problem, CONV_FIELD_G, (int64_t[]){groups, n, c, k, rank}, 5);
    problem->direction = CONV_DIRECTIONS[is_transposed ? BACKWARD_DATA : direction];
    TRY(settle_types(problem));
    TRY(settle_conv_layout(problem, &layout));
    TRY(whole_number(problem, CONV_ALIGN, 0, 1, FULL_ALIGNMENT, &given_align));
    TRY(alignment("align", given_align, problem->dtype, &align));
    TRY(settle_conv_epilogue(problem, direction));

    const int result = direction == FORWARD ? TENSOR_Y : direction == BACKWARD_WEIGHT ? TENSOR_W : TENSOR_X;
    Array tensors[] = {{.shape = {groups, n, c}}, {.shape = {groups, k, c}}, {.shape = {groups, n, k}}};
    for (int tensor = TENSOR_X; tensor <= TENSOR_Y; ++tensor) {
        Array* array = &tensors[tensor];
        array->name = CONV_BUFFERS[direction][tensor];
        array->rank = 3 + rank;
        array->dtype = tensor == result ? problem->out_dtype : problem->dtype;
        array->align = (int)larger(align, size_of(array->dtype));
        memcpy(array->shape + 3, window[tensor == TENSOR_Y ? OUTPUT : tensor], sizeof *window);
        TRY(settle_tensor(problem, tensor, is_transposed ? CONV_Y_STRIDES - tensor : CONV_X_STRIDES + tensor, layout,
                          array));
    }
    if (has_bias(problem)) TRY(add_vector(problem, "bias", sizes[2], problem->bias_dtype));

    const double pixels = (double)n * real_product(window[OUTPUT], rank),
                 depth = (double)c * real_product(window[FILTER], rank);
    memcpy(problem->gemm_sizes, (double[]){(double)groups, pixels, (double)k, depth}, sizeof problem->gemm_sizes);
    problem->neighbourhood[0] = layout;
    for (int i = 0; i < 3; ++i)
        memcpy(problem->neighbourhood + 1 + 3 * i, window[i == 2 ? DILATION : FILTER + i], sizeof *window);
    OperandRules rules = {.axes = {[COLUMN] = 5, [ROW] = -1, [FULL] = 63},
                          .strides = {[COLUMN] = {tensors[result].shape[2], 0, 1}}};
    dense_tensor(&tensors[result], result, layout, rules.strides[FULL]);
    for (int axis = 0; axis < 3 + rank; ++axis) rules.fields[axis] = stride_field(&tensors[result], axis);
    const int64_t sum_length = direction == BACKWARD_WEIGHT
                                   ? times(n, product_of(window[OUTPUT], rank))
                                   : times(direction == FORWARD ? c : k, product_of(window[FILTER], rank));
    return finish_problem(problem, &rules, sum_length, "");
}

static tw_status settle_conv(Problem* problem) {
    int direction;
    TRY(one_of(problem, CONV_DIRECTION, CONV_DIRECTIONS, &direction));
    return settle_in_direction(problem, direction);
}

static tw_status settle_conv_transpose(Problem* problem) { return settle_in_direction(problem, TRANSPOSED); }

static bool conv_transpose_probes(const Problem* problem, int round, Probes* probes) {
    static const int KEPT[] = {CONV_C,       CONV_K,        CONV_GROUPS,         CONV_IMAGE,  CONV_FILTER,
                               CONV_STRIDE,  CONV_PAD,      CONV_PAD_END,        CONV_LAYOUT, CONV_DILATION,
                               KEY_BIAS,     KEY_BIAS_DTYPE, CONV_OUTPUT_PADDING, KEY_ACTIVATION};
    static const int64_t IMAGES[] = {8, 1, 64, 8};
    probes->is_general = true;
    probes->count = COUNT(IMAGES);
    for (int i = 0; i < probes->count; ++i) {
        start_probe(problem, KEPT, COUNT(KEPT), &probes->problems[i]);
        set_integer(&probes->problems[i], CONV_N, IMAGES[i]);
    }
    set_text(&probes->problems[3], CONV_LAYOUT, problem->neighbourhood[0] == NCHW ? "nhwc" : "nchw");
    set_integer(&probes->problems[3], CONV_ALIGN, 1);
    return round == 0;
}

static tw_status read_window_call(const void* arguments, Call* call, bool is_transposed) {
    tw_conv_args args;
    TRY(copy_struct(arguments, &args, sizeof args, offsetof(tw_conv_args, operand_count) + sizeof args.operand_count));
    if (args.rank < 1 || args.rank > 3) return invalid("an image has 1 to 3 axes, not %zu", args.rank);
    const int rank = (int)args.rank;
    call->options = args.options;
    give_size(call, CONV_N, args.n);
    give_size(call, CONV_C, args.c);
    give_size(call, CONV_K, args.k);
    give_integer(call, CONV_GROUPS, args.groups, 1);
    for (int axis = 0; axis < rank; ++axis)
        if (args.pad_end[axis] == TW_DEFAULT) args.pad_end[axis] = args.pad[axis];
    const int64_t* window[] = {args.image, args.filter, args.stride, args.pad, args.pad_end, args.dilation};
    for (int row = IMAGE; row < OUTPUT; ++row) give_sizes(call, CONV_IMAGE + row, window[row], rank);
    const bool pads_output = args.output_padding[0] || args.output_padding[1] || args.output_padding[2];
    if (is_transposed ? args.direction || args.dy : pads_output)
        return invalid("direction and dy are for tw_conv alone, and output_padding for tw_conv_transpose");
    if (pads_output) give_sizes(call, CONV_OUTPUT_PADDING, args.output_padding, rank);
    give_text(call, CONV_DIRECTION, args.direction);
    give_text(call, KEY_DTYPE, args.dtype);
    give_text(call, KEY_OUT_DTYPE, args.out_dtype);
    give_text(call, KEY_PRECISION, args.precision);
    give_text(call, CONV_LAYOUT, args.layout);
    give_sizes(call, CONV_X_STRIDES, args.x_strides, 3 + rank);
    give_sizes(call, CONV_W_STRIDES, args.w_strides, 3 + rank);
    give_sizes(call, CONV_Y_STRIDES, args.y_strides, 3 + rank);
    const int64_t align = smaller(give_buffer(call, "x", args.x), give_buffer(call, "w", args.w));
    give_integer(call, CONV_ALIGN,
                 smaller(align, smaller(give_buffer(call, "dy", args.dy), give_buffer(call, "out", args.out))),
                 FULL_ALIGNMENT);
    give_bias(call, args.bias, args.bias_dtype);
    give_text(call, KEY_ACTIVATION, args.activation);
    return give_formula(call, args.epilogue, args.operands, args.operand_count, 3 + rank);
}

static tw_status read_conv_call(const void* arguments, Call* call) { return read_window_call(arguments, call, false); }

static tw_status read_conv_transpose_call(const void* arguments, Call* call) {
    return read_window_call(arguments, call, true);
}

static const OperationCode conv_code = {.settle = settle_conv, .read_call = read_conv_call};
static const OperationCode conv_transpose_code = {.settle = settle_conv_transpose,
                                                  .invariance_probes = conv_transpose_probes,
                                                  .read_call = read_conv_transpose_call,
                                                  .buffer = "x",
                                                  .recipe_name = "dy"};

tw_status tw_conv(const tw_library* library, const tw_conv_args* args) { return forward_call(library, "conv", args); }

tw_status tw_conv_transpose(const tw_library* library, const tw_conv_args* args) {
    return forward_call(library, "conv_transpose", args);
}
