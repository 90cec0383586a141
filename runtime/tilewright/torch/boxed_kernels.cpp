// Kernels that stand in PyTorch's dispatcher in front of the Python ones, and offer each call to compiled_calls.c.
// A call that is left goes on to PyTorch's own kernel with its stack untouched. boxed_kernels.py loads this.
//
// It is compiled against the headers of the PyTorch that it runs in. Python's headers may be absent, and PyTorch's
// that include them take far longer to compile, so it restates the few functions that it uses of those.

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/python_stub.h>

#define EXPORTED extern "C" __attribute__((visibility("default")))

PyObject* THPVariable_Wrap(const at::TensorBase&);

extern "C" {
extern PyObject _Py_NoneStruct;
PyObject* PyBool_FromLong(long);
PyObject* PyDict_New();
int PyDict_SetItem(PyObject*, PyObject*, PyObject*);
void PyErr_Fetch(PyObject**, PyObject**, PyObject**);
void PyErr_Restore(PyObject*, PyObject*, PyObject*);
PyObject* PyFloat_FromDouble(double);
int PyGILState_Ensure();
void PyGILState_Release(int);
PyObject* PyList_New(intptr_t);
int PyList_SetItem(PyObject*, intptr_t, PyObject*);  // takes over the reference, as a tuple's does
void* PyLong_AsVoidPtr(PyObject*);
PyObject* PyLong_FromLongLong(long long);
PyObject* PyObject_GetAttr(PyObject*, PyObject*);
PyObject* PyTuple_GetItem(PyObject*, intptr_t);
PyObject* PyTuple_New(intptr_t);
int PyTuple_SetItem(PyObject*, intptr_t, PyObject*);
PyObject* PyUnicode_InternFromString(const char*);
void Py_DecRef(PyObject*);
void Py_IncRef(PyObject*);
}

namespace {

using c10::IValue;
using c10::TypeKind;
using torch::jit::Stack;

struct Release {
    void operator()(PyObject* object) const { Py_DecRef(object); }
};
using Reference = std::unique_ptr<PyObject, Release>;

struct InterpreterLock {
    const int state = PyGILState_Ensure();
    ~InterpreterLock() { PyGILState_Release(state); }
};

// Python fills this in, once. `serve` is compiled_calls.c's.
struct {
    PyObject* (*serve)(PyObject* parts, PyObject* arguments, PyObject* keywords, bool may_have_names);
    PyObject* cdata;  // this word
    const c10::SafeKernelFunction* raise;
} given;

thread_local PyObject* pending_error[3];

// Only PyTorch can carry Python's exception through C++. So a Python kernel, `restore_error`, raises it again.
[[noreturn]] void throw_python_error() {
    PyErr_Fetch(&pending_error[0], &pending_error[1], &pending_error[2]);
    Stack empty;
    given.raise->callBoxed(given.raise->opHandle(), c10::DispatchKeySet(c10::DispatchKey::CPU), &empty);
    TORCH_CHECK(false, "tilewright's kernel failed without an exception");
}

Reference checked(PyObject* object) {
    if (!object) throw_python_error();
    return Reference(object);
}

// PyTorch 2.13 has no named tensors.
template <class Value>
bool has_names(const Value& value) {
    if constexpr (requires { value.toTensor().has_names(); }) return value.isTensor() && value.toTensor().has_names();
    return false;
}

// Gives null for a value that is the Python kernel's to take, such as a dtype, which the stack holds as an integer.
Reference to_python(const IValue& value, const c10::Type& type) {
    if (value.isNone()) return Py_IncRef(&_Py_NoneStruct), Reference(&_Py_NoneStruct);
    if (value.isTensor()) {
        const at::Tensor& tensor = value.toTensor();
        return tensor.unsafeGetTensorImpl()->is_wrapped_number() ? nullptr : checked(THPVariable_Wrap(tensor));
    }
    if (value.isBool()) return checked(PyBool_FromLong(value.toBool()));
    if (value.isDouble()) return checked(PyFloat_FromDouble(value.toDouble()));
    const TypeKind kind = type.kind();
    if (value.isInt() && (kind == TypeKind::IntType || kind == TypeKind::SymIntType || kind == TypeKind::NumberType))
        return checked(PyLong_FromLongLong(value.toInt()));
    if (!value.isList() || kind != TypeKind::ListType) return nullptr;
    const auto items = value.toListRef();
    Reference list = checked(PyList_New(std::ssize(items)));
    for (intptr_t i = 0; i < std::ssize(items); ++i) {
        Reference item = to_python(items[i], *type.containedTypes()[0]);
        if (!item) return nullptr;
        PyList_SetItem(list.get(), i, item.release());
    }
    return list;
}

// None becomes an undefined tensor.
at::Tensor to_tensor(PyObject* object) {
    if (object == &_Py_NoneStruct) return {};
    // No `__torch_function__` may answer for the address.
    using Overrides = at::impl::PythonTorchFunctionTLS;
    const auto before = Overrides::get_disabled_state();
    Overrides::set_disabled_state(at::impl::TorchFunctionDisabledState::ALL_DISABLED);
    PyObject* address = PyObject_GetAttr(object, given.cdata);
    Overrides::set_disabled_state(before);
    auto* tensor = static_cast<c10::TensorImpl*>(PyLong_AsVoidPtr(checked(address).get()));
    return at::Tensor(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(tensor));
}

class Kernel final : public c10::OperatorKernel {
public:
    Kernel(const c10::OperatorHandle& op, c10::DispatchKey backend)
        : backend_(backend), original_(op.getComputedKernelForDispatchKey(backend)) {
        for (const c10::Argument& each : op.schema().arguments()) {
            names_.push_back(PyUnicode_InternFromString(each.name().c_str()));  // kept for good: they are few
            if (!names_.back()) throw std::bad_alloc();
            positional_count_ += !each.kwarg_only();
        }
    }

    // The Python kernel is in the dispatcher by now. It holds `parts`, and this holds it.
    static void install(std::unique_ptr<Kernel> owned, PyObject* parts, bool reads_arguments) {
        Kernel& kernel = *owned;
        const c10::OperatorHandle op = kernel.original_.opHandle();
        kernel.in_python_.emplace(op.getComputedKernelForDispatchKey(kernel.backend_));
        kernel.parts_ = parts;
        kernel.reads_arguments_ = reads_arguments;
        auto function = c10::KernelFunction::makeFromBoxedFunctor(std::move(owned));
        kernel.registration_.emplace(c10::Dispatcher::singleton().registerImpl(
            op.operator_name(), kernel.backend_, std::move(function), std::nullopt, nullptr, "tilewright"));
    }

    // The dispatcher's reference goes with the registration, and may be the last.
    void remove() { std::exchange(registration_, std::nullopt); }

    void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
        const auto alive = c10::intrusive_ptr<Kernel>::reclaim_copy(this);  // another thread may remove it meanwhile
        if (!serve(op, keys, *stack)) original_.callBoxed(op, keys, stack);
    }

private:
    // Gives false, with the stack as it was, for a call that PyTorch's own kernel is to make.
    bool serve(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack) {
        const InterpreterLock lock;
        Reference arguments, keywords;
        const auto values = torch::jit::last(stack, names_.size());
        if (!convert(op.schema(), values, arguments, keywords)) {
            if (!registration_) return false;  // removed while this thread waited, and the Python kernel with it
            in_python_->callBoxed(op, keys, &stack);
            return true;
        }
        const bool is_named = std::any_of(values.begin(), values.end(), has_names<IValue>);
        const Reference result = checked(given.serve(parts_, arguments.get(), keywords.get(), is_named));
        if (result.get() == &_Py_NoneStruct) return false;
        torch::jit::drop(stack, names_.size());
        const intptr_t count = std::ssize(op.schema().returns());
        for (intptr_t i = 0; i < count; ++i) {
            PyObject* each = count == 1 ? result.get() : PyTuple_GetItem(result.get(), i);
            if (!each) throw_python_error();
            stack.emplace_back(to_tensor(each));
        }
        return true;
    }

    // As PyTorch does for a Python kernel, this omits the keywords and the last arguments that have their defaults.
    bool convert(const c10::FunctionSchema& schema, c10::ArrayRef<IValue> values, Reference& arguments,
                 Reference& keywords) const {
        if (!reads_arguments_) return arguments = checked(PyTuple_New(0)), true;
        const auto& declared = schema.arguments();
        const auto is_default = [&](size_t i) {
            return declared[i].default_value() && *declared[i].default_value() == values[i];
        };
        size_t count = positional_count_;
        while (count && is_default(count - 1)) --count;
        arguments = checked(PyTuple_New(count));
        for (size_t i = 0; i < values.size(); ++i) {
            if (i >= count && is_default(i)) continue;
            Reference value = to_python(values[i], *declared[i].real_type());
            if (!value) return false;
            if (i < count) {
                PyTuple_SetItem(arguments.get(), i, value.release());
                continue;
            }
            if (!keywords) keywords = checked(PyDict_New());
            if (PyDict_SetItem(keywords.get(), names_[i], value.get())) throw_python_error();
        }
        return true;
    }

    const c10::DispatchKey backend_;
    const c10::SafeKernelFunction original_;
    std::optional<c10::SafeKernelFunction> in_python_;
    std::optional<c10::RegistrationHandleRAII> registration_;
    std::vector<PyObject*> names_;
    size_t positional_count_ = 0;
    PyObject* parts_ = nullptr;
    bool reads_arguments_ = true;
};

c10::OperatorHandle find_operator(const char* name, const char* overload) {
    return c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
}

}  // namespace

// Python calls these under the interpreter's lock. False or null stands for a failure.

EXPORTED bool start(decltype(given.serve) serve, const char* raising_operator) try {
    const auto raise = find_operator(raising_operator, "").getComputedKernelForDispatchKey(c10::DispatchKey::CPU);
    given = {serve, PyUnicode_InternFromString("_cdata"), new c10::SafeKernelFunction(raise)};
    return given.cdata;
} catch (const std::exception&) {
    return false;
}

EXPORTED void restore_error() {
    PyErr_Restore(pending_error[0], pending_error[1], pending_error[2]);
    std::fill_n(pending_error, 3, nullptr);
}

EXPORTED Kernel* new_kernel(const char* name, const char* overload, const char* backend) try {
    return new Kernel(find_operator(name, overload), c10::parseDispatchKey(backend));
} catch (const std::exception&) {
    return nullptr;
}

EXPORTED bool install_kernel(Kernel* kernel, PyObject* parts, bool reads_arguments) try {
    Kernel::install(std::unique_ptr<Kernel>(kernel), parts, reads_arguments);
    return true;
} catch (const std::exception&) {
    return false;
}

EXPORTED void remove_kernel(Kernel* kernel) { kernel->remove(); }
