// A plan as the launch records of `tilewright select --json`.

static void write_string(Writer* json, const char* key, const char* text, size_t length) {
    write_format(json, "\"%s\": \"", key);
    for (const char* at = text; at < text + length; ++at) {
        if (*at == '"' || *at == '\\' || (unsigned char)*at < ' ') write_format(json, "\\u%04x", *at);
        else write_bytes(json, at, 1);
    }
    write_text(json, "\", ");
}

static void write_name(Writer* json, const char* key, const char* text) { write_string(json, key, text, strlen(text)); }

static void write_list(Writer* json, const char* key, const int64_t* values, int64_t count) {
    write_format(json, "\"%s\": [", key);
    write_integers(json, values, (int)count, ", ");
    write_text(json, "], ");
}

static void write_member(Writer* json, const char* key, int64_t value) {
    write_format(json, "\"%s\": %" PRId64 ", ", key, value);
}

static void write_json_real(Writer* json, double value) {
    if (isfinite(value)) write_real(json, value);
    else write_text(json, isnan(value) ? "\"nan\"" : value < 0 ? "\"-inf\"" : "\"inf\"");
}

static void write_tensor_map(Writer* json, const TensorMap* map) {
    write_name(json, "mode", map->is_im2col ? "im2col" : "tiled");
    write_member(json, "rank", map->rank);
    write_member(json, "data_type", map->data_type);
    write_member(json, "interleave", map->interleave);
    write_member(json, "swizzle", map->swizzle);
    write_member(json, "l2_promotion", map->l2_promotion);
    write_member(json, "oob_fill", map->oob_fill);
    write_list(json, "dims", map->dims, map->rank);
    write_list(json, "strides", map->strides, map->rank - 1);
    write_list(json, "element_strides", map->element_strides, map->rank);
    if (!map->is_im2col) {
        write_list(json, "box", map->box, map->rank);
        return;
    }
    write_member(json, "channels_per_pixel", map->channels_per_pixel);
    write_member(json, "pixels_per_column", map->pixels_per_column);
    write_list(json, "lower_corner", map->lower_corner, map->rank - 2);
    write_list(json, "upper_corner", map->upper_corner, map->rank - 2);
}

static void write_argument(Writer* json, const tw_plan* plan, const Launch* launch, const ArgumentRecipe* argument) {
    static const char* const TYPES[] = {"i32", "u32", "i64", "f32", "pointer", "tensor_map"};
    write_text(json, "{");
    write_name(json, "name", text_of(plan->library, argument->name));
    write_name(json, "type", TYPES[argument->type]);
    write_member(json, "offset", argument->offset);
    if (argument->type < POINTER) {
        union {
            int32_t i32;
            uint32_t u32;
            int64_t i64;
            float f32;
        } value;
        memcpy(&value, launch->arguments + argument->offset, argument->type == I64 ? 8 : 4);
        write_text(json, "\"value\": ");
        if (argument->type == F32) write_json_real(json, value.f32);
        else
            write_integer(json, argument->type == I64   ? value.i64
                                : argument->type == I32 ? (int64_t)value.i32
                                                        : value.u32);
    } else {
        const Address* address = NULL;
        for (int i = 0; i < launch->address_count; ++i)
            if (launch->addresses[i].offset == argument->offset) address = &launch->addresses[i];
        if (address)
            write_name(json, "buffer", address->slot == WORKSPACE ? "workspace" : plan->arrays[address->slot].name);
        else write_text(json, "\"buffer\": null, ");
        if (address && address->map) write_tensor_map(json, address->map);
        write_format(json, "\"byte_offset\": %" PRId64, address ? address->byte_offset : 0);
    }
    write_text(json, "}");
}

static void write_launch(Writer* json, const tw_plan* plan, const Launch* launch) {
    const tw_library* library = plan->library;
    write_text(json, "{");
    write_name(json, "binary", text_of(library, launch->binary));
    write_name(json, "symbol", text_of(library, launch->symbol));
    write_list(json, "grid", launch->grid, 3);
    write_list(json, "block", launch->block, 3);
    write_list(json, "cluster", launch->cluster, 3);
    write_member(json, "shared_bytes", launch->shared_bytes);
    write_format(json, "\"attributes\": {\"dependent_launch\": %d}, \"arguments\": [", launch->is_dependent);
    for (uint32_t i = 0; i < launch->recipe->arguments.count; ++i) {
        write_text(json, i ? ", " : "");
        write_argument(json, plan, launch, &library->arguments[list_of(library, launch->recipe->arguments)[i]]);
    }
    write_text(json, "]}");
}

static size_t plan_json(const tw_plan* plan, char* text, size_t size) {
    const tw_library* library = plan->library;
    const Choice* choice = &plan->choice;
    Writer writer = writer_on(text, size), *json = &writer;
    write_text(json, "{");
    write_string(json, "problem", plan->line, strlen(plan->line) - 1);
    write_name(json, "target", target_name(library, plan->hardware.target));
    write_name(json, "instance", plan_instance(plan));
    write_name(json, "reason", choice->reason);
    write_member(json, "workspace_bytes", plan->chosen.workspace_bytes);
    write_text(json, "\"estimate_us\": ");
    write_json_real(json, choice->estimate);
    write_text(json, ", \"parameters\": {");
    const uint32_t* parameters = list_of(library, library->recipes[choice->instance->recipe].parameters);
    for (int i = 0; i < choice->parameters.count; ++i)
        write_format(json, "%s\"%s\": %" PRId64, i ? ", " : "",
                     text_of(library, library->parameters[parameters[i]].name), choice->parameters.values[i]);
    write_text(json, "}, \"launches\": [");
    for (int i = 0; i < plan->chosen.count; ++i) {
        write_text(json, i ? ", " : "");
        write_launch(json, plan, &plan->chosen.launches[i]);
    }
    write_text(json, "]}");
    return writer.length;
}
