// A repeated call under `enable`, from PyTorch's dispatcher to its launches. Python takes every other call.
// compiled_calls.py loads this, compiled_launches.py fills in its structs, and boxed_kernels.cpp calls `serve`.
//
// It needs no headers of Python's, PyTorch's or CUDA's. It restates the parts of Python's stable ABI, of DLPack and
// of cuda.h that it uses. All of it runs under the interpreter's lock, except `make_launch`.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

typedef struct Object {
    intptr_t references;
    struct Object* type;
} Object;
typedef struct {
    const char* name;
    Object* (*call)(Object* self, Object* arguments, Object* keywords);
    int flags;
    const char* doc;
} Method;
enum { TAKES_TUPLE_AND_DICT = 3 };  // METH_VARARGS | METH_KEYWORDS

extern Object _Py_NoneStruct, PyBool_Type, PyBytes_Type, PyFloat_Type, PyList_Type, PyLong_Type, PyTuple_Type,
    PyUnicode_Type;
Object* PyBytes_FromStringAndSize(const char*, intptr_t);
int PyBytes_AsStringAndSize(Object*, const char**, intptr_t*);
Object* PyCFunction_NewEx(Method*, Object* self, Object* module);
Object* PyDict_GetItem(Object*, Object*);
int PyDict_Next(Object*, intptr_t* position, Object** key, Object** value);
int PyDict_SetItem(Object*, Object*, Object*);
void PyErr_Clear(void);
Object* PyErr_Occurred(void);
void PyEval_RestoreThread(void*);
void* PyEval_SaveThread(void);
double PyFloat_AsDouble(Object*);
Object* PyList_GetItem(Object*, intptr_t);
intptr_t PyList_Size(Object*);
long long PyLong_AsLongLongAndOverflow(Object*, int* overflow);
intptr_t PyLong_AsSsize_t(Object*);
void* PyLong_AsVoidPtr(Object*);
Object* PyLong_FromSsize_t(intptr_t);
Object* PyObject_Call(Object*, Object* arguments, Object* keywords);
Object* PyObject_CallFunction(Object*, const char* format, ...);
Object* PyObject_CallFunctionObjArgs(Object*, ...);
Object* PyObject_CallNoArgs(Object*);
Object* PyObject_GetAttr(Object*, Object*);
intptr_t PySet_Size(Object*);
Object* PyTuple_GetItem(Object*, intptr_t);
Object* PyTuple_Pack(intptr_t, ...);
intptr_t PyTuple_Size(Object*);
const char* PyUnicode_AsUTF8AndSize(Object*, intptr_t*);
void Py_DecRef(Object*);  // these two take NULL
void Py_IncRef(Object*);

typedef struct {
    char* data;
    int32_t device_type, device_id, rank;
    uint32_t dtype;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} DLTensor;

// Python fills this in, once. The objects last as long as the process.
EXPORTED struct {
    int (*view_tensor)(Object*, DLTensor*);
    Object *tensor_type, *parameter_type, *dtype_type, *direct_runner_type, *has_names, *yes;
    Object *environment, *log_variable, *selection_variables[3];
    Object *shortcuts, *out, *self, *taken, *left, *reasons;  // these words
    uint64_t alignment_mask;
} given;

static Object* held(Object* object) { return Py_IncRef(object), object; }
static bool is_none(const Object* object) { return object == &_Py_NoneStruct; }
static bool is_plain_tensor(const Object* object) {
    return object->type == given.tensor_type || object->type == given.parameter_type;
}
static uintptr_t address_of(const DLTensor* tensor) { return (uintptr_t)tensor->data + tensor->byte_offset; }

enum { MOST_KEY_WORDS = 256 };
typedef struct {
    bool may_have_names;  // whether a tensor must be asked
    size_t length;
    uint64_t words[MOST_KEY_WORDS];
} Key;

static bool add_bytes(Key* key, const void* bytes, size_t count) {
    const size_t words = (count + 7) / 8;
    if (words > MOST_KEY_WORDS - key->length) return false;
    if (!words) return true;
    key->words[key->length + words - 1] = 0;
    memcpy(key->words + key->length, bytes, count);
    key->length += words;
    return true;
}

static bool add_word(Key* key, uint64_t word) {
    return key->length < MOST_KEY_WORDS && (key->words[key->length++] = word, true);
}

// Each value starts with a word of its kind and its length, so that no two calls have one key.
static bool add_head(Key* key, char kind, uint64_t length) { return add_word(key, length << 8 | (uint64_t)kind); }

static bool add_tensor(Key* key, Object* value) {
    if (key->may_have_names) {
        Object* answer = PyObject_CallFunctionObjArgs(given.has_names, value, NULL);
        Py_DecRef(answer);
        if (!answer || answer == given.yes) return false;
    }
    DLTensor tensor;
    if (given.view_tensor(value, &tensor) || (tensor.rank && !tensor.strides)) return false;
    const uint64_t low_bits = address_of(&tensor) & given.alignment_mask, bytes = (uint64_t)tensor.rank * 8;
    return add_head(key, 'T', (uint64_t)tensor.dtype << 24 | low_bits << 12 | (uint64_t)tensor.rank) &&
           add_word(key, (uint64_t)tensor.device_type << 32 | (uint32_t)tensor.device_id) &&
           add_bytes(key, tensor.shape, bytes) && add_bytes(key, tensor.strides, bytes);
}

// Gives false for what only Python can describe.
static bool add_value(Key* key, Object* value) {
    const Object* type = value->type;
    if (is_plain_tensor(value)) return add_tensor(key, value);
    if (is_none(value)) return add_head(key, 'N', 0);
    if (type == &PyBool_Type) return add_head(key, 'B', value == given.yes);
    if (type == &PyLong_Type) {
        int overflow;
        const long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow && add_head(key, 'I', 0) && add_word(key, (uint64_t)number);
    }
    if (type == &PyTuple_Type || type == &PyList_Type) {
        const bool is_list = type == &PyList_Type;
        const intptr_t length = (is_list ? PyList_Size : PyTuple_Size)(value);
        bool fits = add_head(key, 'L', (uint64_t)length);
        for (intptr_t i = 0; fits && i < length; ++i)
            fits = add_value(key, (is_list ? PyList_GetItem : PyTuple_GetItem)(value, i));
        return fits;
    }
    if (type == &PyFloat_Type) {
        const double number = PyFloat_AsDouble(value);
        return add_head(key, 'F', 0) && add_bytes(key, &number, sizeof number);
    }
    if (type == given.dtype_type) return add_head(key, 'D', 0) && add_word(key, (uintptr_t)value);  // a singleton
    const char* text = NULL;
    intptr_t length;
    if (type == &PyUnicode_Type) text = PyUnicode_AsUTF8AndSize(value, &length);
    else if (type == &PyBytes_Type) PyBytes_AsStringAndSize(value, &text, &length);
    return text && add_head(key, 'S', (uint64_t)length) && add_bytes(key, text, (size_t)length);
}

enum { MOST_TENSORS = 4, MOST_ARGUMENTS = 512, MOST_ARGUMENT_BYTES = 4096, TENSOR_MAP_BYTES = 128 };

typedef struct {
    uint64_t dims[5], strides[5];
    uint32_t box[5], element_strides[5];
    int32_t lower_corner[5], upper_corner[5];
    int32_t is_im2col, rank, data_type, interleave, swizzle, l2_promotion, oob_fill, channels_per_pixel,
        pixels_per_column;
} TensorMap;

// An argument that waits for the address of a buffer.
typedef struct {
    int64_t offset, slot, byte_offset;
    const TensorMap* map;
} Address;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void* stream;
    void* attributes;
    unsigned attribute_count;
} CuLaunchConfig;

// With a `config` it is CUDA's, and otherwise the CPU's.
typedef struct {
    void *entry, *kernel;
    int64_t blocks, scratch_bytes, threads;
    const CuLaunchConfig* config;
    void* context;
    int (*current_context)(void**);
    int (*encode_tiled)(void*, int, uint32_t, void*, const uint64_t*, const uint64_t*, const uint32_t*, const uint32_t*,
                        int, int, int, int);
    int (*encode_im2col)(void*, int, uint32_t, void*, const uint64_t*, const uint64_t*, const int*, const int*,
                         uint32_t, uint32_t, const uint32_t*, int, int, int, int);
    // Only a dependent launch has these two. That is then the last of its attributes.
    int (*capture_info)(void*, int*, uint64_t*, void**, void* const**, size_t*);
    void** own_node;
    const char* arguments;
    const int64_t* offsets;
    const Address* addresses;
    int64_t argument_bytes, argument_count, address_count;
} Launch;

// `workspace` gives a tensor, and `stream` a handle; each may be None. `fail(index, status)` raises.
typedef struct {
    const Launch* launches;
    int64_t count, is_brief;
    Object *workspace, *stream, *fail;
} Launches;

static int encode(const Launch* launch, const TensorMap* map, void* address, char* argument) {
    _Alignas(TENSOR_MAP_BYTES) char encoded[TENSOR_MAP_BYTES] = {0};
    const int status =
        map->is_im2col
            ? launch->encode_im2col(encoded, map->data_type, (uint32_t)map->rank, address, map->dims, map->strides,
                                    map->lower_corner, map->upper_corner, (uint32_t)map->channels_per_pixel,
                                    (uint32_t)map->pixels_per_column, map->element_strides, map->interleave,
                                    map->swizzle, map->l2_promotion, map->oob_fill)
            : launch->encode_tiled(encoded, map->data_type, (uint32_t)map->rank, address, map->dims, map->strides,
                                   map->box, map->element_strides, map->interleave, map->swizzle, map->l2_promotion,
                                   map->oob_fill);
    memcpy(argument, encoded, sizeof encoded);
    return status;
}

// Whether the stream is being captured. If its next node will follow just one, `last` gets that.
static bool is_captured(const Launch* launch, void* stream, void** last) {
    int status = 0;
    void* const* nodes;
    size_t count = 0;
    if (!stream || !launch->capture_info || launch->capture_info(stream, &status, NULL, NULL, &nodes, &count))
        return false;
    *last = status && count == 1 ? *nodes : NULL;
    return status;
}

static int make_launch(const Launch* launch, const uintptr_t* addresses, void* stream) {
    _Alignas(128) char arguments[MOST_ARGUMENT_BYTES];
    memcpy(arguments, launch->arguments, (size_t)launch->argument_bytes);
    for (const Address* each = launch->addresses; each < launch->addresses + launch->address_count; ++each) {
        void* address = (void*)(addresses[each->slot] + (uintptr_t)each->byte_offset);
        int status;
        if (!each->map) memcpy(arguments + each->offset, &address, sizeof address);
        else if (addresses[each->slot] && (status = encode(launch, each->map, address, arguments + each->offset)))
            return status;
    }
    if (!launch->config) {
        int (*run_on_pool)(void*, const void*, int64_t, int64_t, int32_t) = launch->entry;
        return run_on_pool(launch->kernel, arguments, launch->blocks, launch->scratch_bytes, (int32_t)launch->threads);
    }
    int (*launch_kernel)(const CuLaunchConfig*, void*, void**, void**) = launch->entry;
    CuLaunchConfig config = *launch->config;
    config.stream = stream;
    void* pointers[MOST_ARGUMENTS];
    for (int64_t i = 0; i < launch->argument_count; ++i) pointers[i] = arguments + launch->offsets[i];
    void* last;
    if (!is_captured(launch, stream, &last)) return launch_kernel(&config, launch->kernel, pointers, NULL);
    config.attribute_count -= !last || last != *launch->own_node;
    const int status = launch_kernel(&config, launch->kernel, pointers, NULL);
    if (!status) is_captured(launch, stream, launch->own_node);
    return status;
}

// The workspace's address follows the tensors'. Gives false for an exception.
static bool make_launches(const Launches* all, uintptr_t* addresses, intptr_t count) {
    Object* workspace = NULL;
    void* stream = NULL;
    if (!is_none(all->stream)) {
        Object* handle = PyObject_CallNoArgs(all->stream);
        if (handle) stream = PyLong_AsVoidPtr(handle);
        Py_DecRef(handle);
        if (PyErr_Occurred()) return false;
    }
    if (!is_none(all->workspace)) {
        DLTensor tensor;
        if (!(workspace = PyObject_CallNoArgs(all->workspace)) || given.view_tensor(workspace, &tensor))
            return Py_DecRef(workspace), false;
        addresses[count] = address_of(&tensor);
    }
    int status = 0, index = 0;
    void* interpreter = all->is_brief ? NULL : PyEval_SaveThread();
    while (index < all->count && !(status = make_launch(&all->launches[index], addresses, stream))) ++index;
    if (interpreter) PyEval_RestoreThread(interpreter);
    Py_DecRef(workspace);
    if (status) PyObject_CallFunction(all->fail, "ii", index, status);
    return !status;
}

static bool has_its_context(const Launches* all) {
    void* context;
    const Launch* first = all->launches;
    return !all->count || !first->config || (!first->current_context(&context) && context == first->context);
}

// `spans` are the tensors' bytes, in the order of the addresses. `launches` is null where `choose` gives their address,
// or 0.
typedef struct {
    int64_t tensor_count, spans[MOST_TENSORS];
    const Launches* launches;
    Object* choose;
} Binding;

static bool is_apart(const Binding* binding, const uintptr_t* addresses) {
    for (int slot = 1; slot < binding->tensor_count; ++slot)
        if (addresses[slot] < *addresses + (uintptr_t)*binding->spans &&
            *addresses < addresses[slot] + (uintptr_t)binding->spans[slot])
            return false;
    return true;
}

// The members of a `Repeated`'s state, a list. The binding is an address, or None until Python has made one.
enum { RUN_IN_PYTHON, RUN_INTO_IN_PYTHON, BINDING };

// Gives 1 once the launches are made, 0 for a call that is Python's to make, and -1 for an exception.
static int try_to_repeat(Object* state, Object* const* tensors, intptr_t count, bool may_overlap) {
    static const int SLOTS[MOST_TENSORS] = {1, 2, 0, 3};  // a call's addresses start with the output's
    Object* bound = PyList_GetItem(state, BINDING);
    if (is_none(bound) || PyDict_GetItem(given.environment, given.log_variable)) return 0;
    const Binding* binding = PyLong_AsVoidPtr(bound);
    if (binding->tensor_count != count) return 0;
    uintptr_t addresses[MOST_TENSORS + 1] = {0};
    for (intptr_t i = 0; i < count; ++i) {
        DLTensor tensor;
        if (!is_plain_tensor(tensors[i])) return 0;
        if (given.view_tensor(tensors[i], &tensor)) return -1;
        addresses[SLOTS[i]] = address_of(&tensor);
    }
    const Launches* all = binding->launches;
    if (!all) {
        Object* chosen = PyObject_CallNoArgs(binding->choose);
        if (!chosen) return -1;
        all = PyLong_AsVoidPtr(chosen);
        Py_DecRef(chosen);
    }
    if (!all || (may_overlap && !is_apart(binding, addresses)) || !has_its_context(all)) return 0;
    return make_launches(all, addresses, count) ? 1 : -1;
}

static Object* repeat(Object* state, Object* arguments, bool may_overlap) {
    Object* tensors[MOST_TENSORS];
    const intptr_t count = PyTuple_Size(arguments);
    for (intptr_t i = 0; i < count && i < MOST_TENSORS; ++i) tensors[i] = PyTuple_GetItem(arguments, i);
    const int outcome = try_to_repeat(state, tensors, count, may_overlap);
    if (outcome) return outcome < 0 ? NULL : held(&_Py_NoneStruct);
    return PyObject_Call(PyList_GetItem(state, may_overlap ? RUN_INTO_IN_PYTHON : RUN_IN_PYTHON), arguments, NULL);
}

// `Repeated.run` and `Repeated.run_into`.
static Object* run(Object* state, Object* arguments, Object* keywords) {
    return (void)keywords, repeat(state, arguments, false);
}
static Object* run_into(Object* state, Object* arguments, Object* keywords) {
    return (void)keywords, repeat(state, arguments, true);
}

// The members of a `DirectRunner`, and of a `KernelParts`.
enum { STATE, PLACES, ALLOCATE };
enum { NAME, IDENTITY, SETTINGS, PRECISION, PROCESS_ROUTES, OWN_LEASES, OWN_ROUTE, RUN, ORIGINAL, SERVE_IN_PYTHON };

// Gives NULL with no exception for a call that is Python's to make.
static Object* run_directly(Object* runner, Object* arguments, Object* keywords) {
    Object *places = PyTuple_GetItem(runner, PLACES), *allocate = PyTuple_GetItem(runner, ALLOCATE);
    Object* result = is_none(allocate) ? held(PyDict_GetItem(keywords, given.out)) : PyObject_CallNoArgs(allocate);
    if (!result) return NULL;
    Object* tensors[MOST_TENSORS] = {[2] = result};
    const intptr_t count = PyTuple_Size(places);
    for (intptr_t i = 0; i < count; ++i)
        tensors[i + (i > 1)] = PyTuple_GetItem(arguments, PyLong_AsSsize_t(PyTuple_GetItem(places, i)));
    if (try_to_repeat(PyTuple_GetItem(runner, STATE), tensors, count + 1, is_none(allocate)) > 0) return result;
    return Py_DecRef(result), NULL;
}

// Gives None for a call that only Python can describe.
static Object* key_of(Object* parts, Object* arguments, Object* keywords, bool may_have_names) {
    Key key;
    key.may_have_names = may_have_names;
    key.length = 0;
    bool fits = add_word(&key, (uintptr_t)PyTuple_GetItem(parts, IDENTITY)) && add_value(&key, arguments);
    for (int i = 0; fits && i < 3; ++i) {
        Object* setting = PyDict_GetItem(given.environment, given.selection_variables[i]);
        fits = !setting || (add_head(&key, 'V', (uint64_t)i) && add_value(&key, setting));
    }
    Object *readers = PyTuple_GetItem(parts, SETTINGS), *name, *value;
    for (intptr_t i = 0, count = PyTuple_Size(readers); fits && i < count; ++i) {
        fits = (value = PyObject_CallNoArgs(PyTuple_GetItem(readers, i))) && add_value(&key, value);
        Py_DecRef(value);
    }
    for (intptr_t position = 0; fits && keywords && PyDict_Next(keywords, &position, &name, &value);)
        fits = add_value(&key, name) && add_value(&key, value);
    if (fits) return PyBytes_FromStringAndSize((const char*)key.words, (intptr_t)(key.length * sizeof *key.words));
    return PyErr_Clear(), held(&_Py_NoneStruct);
}

// Where PyTorch's flag for TF32 matters, a key leads to its reader, and the runner stands under the key and the flag.
static Object* find_runner(Object* parts, Object* shortcuts, Object* key) {
    Object* found = PyDict_GetItem(shortcuts, key);
    if (found != PyTuple_GetItem(parts, PRECISION)) return found;
    Object *flag = PyObject_CallNoArgs(found), *both = flag ? PyTuple_Pack(2, key, flag) : NULL;
    found = both ? PyDict_GetItem(shortcuts, both) : NULL;
    return Py_DecRef(flag), Py_DecRef(both), found;
}

// Gives the operator's result or, as a string, the reason why the call stays with PyTorch.
static Object* run_on_library(Object* parts, Object* library, Object* arguments, Object* keywords,
                              bool may_have_names) {
    Object *run = PyTuple_GetItem(parts, RUN), *result = NULL;
    if (run->type == &PyUnicode_Type) return held(run);
    Object* key = key_of(parts, arguments, keywords, may_have_names);
    Object* shortcuts = key ? PyObject_GetAttr(library, given.shortcuts) : NULL;
    Object* runner = shortcuts ? held(find_runner(parts, shortcuts, key)) : NULL;  // another thread may empty them
    if (runner && runner->type == &PyUnicode_Type) result = held(runner);
    if (runner && runner->type == given.direct_runner_type) result = run_directly(runner, arguments, keywords);
    if (!result && !PyErr_Occurred())
        result = PyObject_CallFunctionObjArgs(run, library, key, arguments, keywords, NULL);
    return Py_DecRef(runner), Py_DecRef(shortcuts), Py_DecRef(key), result;
}

// `Counts.count`, for the counts whose method `report` is. Gives false for an exception.
static bool count_call(Object* report, Object* name, Object* reason) {
    Object* counts = PyObject_GetAttr(report, given.self);
    Object* counter = counts ? PyObject_GetAttr(counts, reason ? given.left : given.taken) : NULL;
    Object* reasons = counter && reason ? PyObject_GetAttr(counts, given.reasons) : NULL;
    if (counter) {
        Object* before = PyDict_GetItem(counter, name);
        Object* after = PyLong_FromSsize_t(before ? PyLong_AsSsize_t(before) + 1 : 1);
        if (after && !PyDict_SetItem(counter, name, after) && reasons) PyDict_SetItem(reasons, name, reason);
        Py_DecRef(after);
    }
    return Py_DecRef(reasons), Py_DecRef(counter), Py_DecRef(counts), !PyErr_Occurred();
}

// Makes and counts a call, or gives None for one that PyTorch's own kernel is to make. `keywords` may be NULL.
// It follows `serve` in dispatch.py, to which it leaves all but the process's route.
EXPORTED Object* serve(Object* parts, Object* arguments, Object* keywords, bool may_have_names) {
    if (PySet_Size(PyTuple_GetItem(parts, OWN_LEASES))) {
        Object* own = PyObject_CallNoArgs(PyTuple_GetItem(parts, OWN_ROUTE));
        Py_DecRef(own);
        if (!own) return NULL;
        if (!is_none(own))
            return PyObject_CallFunctionObjArgs(PyTuple_GetItem(parts, SERVE_IN_PYTHON), arguments, keywords, NULL);
    }
    Object* routes = PyTuple_GetItem(parts, PROCESS_ROUTES);
    if (!PyList_Size(routes)) return held(&_Py_NoneStruct);
    Object* route = held(PyList_GetItem(routes, PyList_Size(routes) - 1));
    Object* result = run_on_library(parts, PyTuple_GetItem(route, 0), arguments, keywords, may_have_names);
    Object* reason = result && result->type == &PyUnicode_Type ? result : NULL;
    const bool is_counted = result && count_call(PyTuple_GetItem(route, 1), PyTuple_GetItem(parts, NAME), reason);
    Py_DecRef(route);
    if (is_counted && !reason) return result;
    Py_DecRef(result);
    return is_counted ? held(&_Py_NoneStruct) : NULL;
}

// The Python kernel in PyTorch's dispatcher.
static Object* kernel(Object* parts, Object* arguments, Object* keywords) {
    Object* result = serve(parts, arguments, keywords, !is_none(given.has_names));
    if (!is_none(result)) return result;
    Py_DecRef(result);
    return PyObject_Call(PyTuple_GetItem(parts, ORIGINAL), arguments, keywords);
}

// Gives one of the three as a function of Python's.
EXPORTED Object* new_function(int which, Object* self) {
    static Method METHODS[] = {
        {"kernel", kernel, TAKES_TUPLE_AND_DICT, NULL},
        {"run", run, TAKES_TUPLE_AND_DICT, NULL},
        {"run_into", run_into, TAKES_TUPLE_AND_DICT, NULL},
    };
    return PyCFunction_NewEx(&METHODS[which], self, NULL);
}
