// How a linked library's tables lie. `tables.py` prints them, and the runtime reads them.

typedef uint32_t NodeId, TextId;

// A run of entries in one of the library's tables. Unless its comment says otherwise, that table is `lists`.
typedef struct { uint32_t first, count; } Span;

// An operator of the manifest on up to three nodes, or a leaf.
typedef struct { uint32_t operation; NodeId a, b, c; } Node;

// A text that is a binary's path also says where the binary lies.
typedef struct { const char* text; uint64_t offset, size; } Text;

typedef struct { NodeId holds; TextId sentence; Span values; } Rule;  // each value replaces a \1 in the sentence
typedef struct { uint32_t id; TextId name; NodeId usual; int64_t least; } Parameter;

enum { I32, U32, I64, F32, POINTER, TENSOR_MAP };
// `value` is an address's byte offset. A tensor map's inputs are the members of `TensorMap`, in order.
typedef struct { TextId name; uint32_t type, offset; NodeId value, buffer; Span inputs; } ArgumentRecipe;

typedef struct {
    NodeId binary, symbol, when, grid[3], block[3], cluster[3], shared_bytes, dependent;
    Span arguments;
    uint32_t argument_bytes;
} LaunchRecipe;

typedef struct {
    Span parameters, rules, launches;
    NodeId cost, workspace_bytes;
    uint32_t has_preference, number;  // the manifest's, so that equal recipes stay apart and ties fall as in Python
} Recipe;
typedef struct { TextId name, family; uint32_t target, kind, recipe; Span constants; } Instance;

// A vector program: the vector holds the fields, given as nodes, then `known` (a run of `reals`), then results.
// A step is its operator, its even length, the place of its first result, and a row of places for each operand.
typedef struct { uint32_t size; Span fields, known, steps, results; } Program;

// The instances that have a target, an operation, types and a form in common. `tables` is a run of `tables`.
// For each optional field, `optional` has its place, its usual value, and a sentence if the library was built without
// it, else NONE. `usual_costs` is the shorter program for problems in which all of them have their usual values.
typedef struct {
    uint32_t target;
    TextId key;
    Span instances, optional, tables;
    Program costs, usual_costs, preferences;
} Kind;

// `plain_instance` serves the record's own problem, if there is such. `parameters` are pairs of id and value.
typedef struct { TextId line; uint32_t instance, plain_instance; Span parameters; } Record;
// `records` is a run of `records`. A tuned table whose device is NONE serves where there is no device.
typedef struct { uint32_t is_tuned; TextId device; Span records; } Table;

enum { CPU, CUDA, HIP };
typedef struct { TextId name, pool; uint32_t kind; int64_t units, shared_limit; Span runners, bases, aliases; } Target;

#define NONE UINT32_MAX

// A program may hold libraries of several releases. The public functions are those of any one of them, and reach a
// library's own runtime through this record. So it only ever grows at its end.
typedef struct {
    size_t (*instance_count)(const tw_library*);
    const char* (*instance_name)(const tw_library*, size_t);
    tw_status (*plan_create)(const tw_library*, const char*, const tw_options*, tw_plan**);
    const char* (*plan_instance)(const tw_plan*);
    size_t (*plan_workspace_bytes)(const tw_plan*);
    size_t (*plan_json)(const tw_plan*, char*, size_t);
    tw_status (*plan_launch)(const tw_plan*, const tw_buffer*, size_t, void*, void*);
    void (*plan_destroy)(tw_plan*);
    tw_status (*call)(const tw_library*, const char* operation, const void* arguments);
    tw_status (*weight_import)(const tw_library*, const char*, const tw_tensor*, size_t, int64_t, tw_weight**);
    void (*weight_destroy)(tw_weight*);
} Runtime;

// What is loaded or worked out on first use, under the runtime's lock.
typedef struct { struct Loaded* loaded; struct Tuned** tuned; } LibraryState;

struct tw_library {
    const Runtime* runtime;  // first in every release
    LibraryState* state;
    const unsigned char* binaries;
    const uint32_t* lists;
    const double* reals;
    const Text* texts;
    const Node* nodes;
    const Rule* rules;
    const Parameter* parameters;
    const ArgumentRecipe* arguments;
    const LaunchRecipe* launches;
    const Recipe* recipes;
    const Instance* instances;
    const Kind* kinds;
    const Record* records;
    const Table* tables;
    const Target* targets;
    uint32_t node_count, instance_count, kind_count, table_count, target_count;
};
