/* The C interface of tilewright's libraries, for C99 and C++.

   Any call may be made from several threads at once, and while a GPU's stream is captured as a graph. */
#ifndef TILEWRIGHT_H
#define TILEWRIGHT_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifndef TW_API
#define TW_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* NAME_library(), in NAME.h, gives one. It lasts as long as the program. */
typedef struct tw_library tw_library;
typedef struct tw_plan tw_plan;

typedef enum tw_status {
    TW_OK = 0,
    TW_INVALID_ARGUMENT = 1, /* nothing was launched or written */
    TW_UNSERVED = 2,         /* the problem is valid, but no instance of the library accepts it */
    TW_DEVICE_ERROR = 3,     /* a driver or a device is missing, or refused a call */
    TW_OUT_OF_MEMORY = 4
} tw_status;

/* Why this thread's last call failed. The text lasts until the thread's next call. */
TW_API const char* tw_last_error(void);

TW_API size_t tw_instance_count(const tw_library* library);
/* NULL past the last one. */
TW_API const char* tw_instance_name(const tw_library* library, size_t index);

/* The address of an array's first element, in the memory of the plan's device. */
typedef struct tw_buffer {
    const char* name;
    void* address;
} tw_buffer;

/* Chooses an instance for a line such as "gemm m=8 n=512 k=64 dtype=f16". It needs no device.
   A null target is the CPU if the library runs on it, else its only target, else that of a GPU found. */
TW_API tw_status tw_plan_create(const tw_library* library, const char* problem_line, const char* target,
                                tw_plan** plan);
/* tw_plan_create passes NULL, 1 and 0 for the three further arguments. */
TW_API tw_status tw_plan_create_with(const tw_library* library, const char* problem_line, const char* target,
                                     const char* instance, int deterministic, int batch_invariant, tw_plan** plan);
TW_API const char* tw_plan_instance(const tw_plan* plan);
TW_API size_t tw_plan_workspace_bytes(const tw_plan* plan);
/* Writes the choice and its launches as JSON. Like snprintf, it returns the length of the whole text. */
TW_API size_t tw_plan_json(const tw_plan* plan, char* text, size_t size);
/* Takes each of the problem's buffers, in any order. A workspace is aligned to 256 bytes on a GPU, and to 16 on
   the CPU. The stream is a cudaStream_t or a hipStream_t. On the CPU it is ignored, and the call waits. */
TW_API tw_status tw_plan_launch(const tw_plan* plan, const tw_buffer* buffers, size_t count, void* workspace,
                                void* stream);
TW_API void tw_plan_destroy(tw_plan* plan);

/* A checkpoint's tensor, dense and in host memory. `dtype` is as safetensors or NumPy has it: "I32", "float16". */
typedef struct tw_tensor {
    const char *name, *dtype;
    const void* data;
    size_t rank;
    int64_t shape[4];
} tw_tensor;

/* A quantised weight (matrices, k, n), repacked. For a GPU, copy the struct, and point the copy's arrays to the GPU's
   copies of them. Their layout may change between releases, so store the checkpoint, and not this. */
typedef struct tw_weight {
    const char* type; /* with `group`, as the keys weight and group of a line */
    int64_t group, matrices, k, n;
    /* The buffers b, b_scales, b_zeros and b_order. The last two are NULL where the line has no zeros or act_order. */
    const void* arrays[4];
    size_t bytes[4];
    uint64_t order_digest;
} tw_weight;

/* Repacks a format such as "awq" into the host's memory. With a `group` of 0, its size follows from the scales. */
TW_API tw_status tw_weight_import(const tw_library* library, const char* format, const tw_tensor* tensors, size_t count,
                                  int64_t group, tw_weight** weight);
/* For one that tw_weight_import gave, and not for a copy. */
TW_API void tw_weight_destroy(tw_weight* weight);

/* Each operation also has a call that takes a struct, caches its choice, and brings its own workspace. Start from
   the struct's defaults. Its members are the keys of the operation's line, and a null text is the key's default.
   Later releases only add members at the end, which are 0 by default. */

/* Stands for a number that follows from the others, such as a dense matrix's leading dimension. */
#define TW_DEFAULT INT64_MIN

/* An operand of an epilogue's formula. A "scalar" with no dtype is a number, and any other is an array. */
typedef struct tw_operand {
    const char* name;
    const char* kind; /* "scalar", "column", "row" or "full" */
    const void* address;
    double value;
    const char* dtype;      /* NULL for the output's type */
    const int64_t* strides; /* one for each axis of the output, or NULL for a dense array */
} tw_operand;

/* The member `options` of each operation's struct. */
typedef struct tw_options {
    const char* target;
    const char* instance;
    void* stream;
    int deterministic; /* 1 by default */
    int batch_invariant;
} tw_options;

/* The operations. */

#ifdef __cplusplus
}
#endif
#endif
