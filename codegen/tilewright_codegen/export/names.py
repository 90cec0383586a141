"""Which names an exported function may have: those that mean nothing yet to C, C++ or the launcher's headers."""

import ctypes
import re

from tilewright import ArgumentError

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield compl
    complex concept const const_cast consteval constexpr constinit continue decltype default delete do double
    dynamic_cast else enum explicit export extern false float for friend goto if imaginary inline int long mutable
    namespace new noexcept noreturn not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch
    template this thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using virtual
    void volatile while xor xor_eq
"""
# `NAME.h` would hide the system's header, once its folder is on the include path.
_HEADERS = """
    alloca assert ctype cuda cuda_runtime endian errno features fenv inttypes limits locale math omp pthread setjmp
    stdarg stdbool stddef stdint stdio stdlib string strings unistd wchar
"""
_OTHERS = """
    main std linux unix atexit offsetof NULL EOF RAND_MAX EXIT_SUCCESS EXIT_FAILURE BIG_ENDIAN LITTLE_ENDIAN BYTE_ORDER
    uint ulong ushort u_int u_long u_char u_short fd_set timeval timespec min max rsqrt rsqrtf norm half dim3
    threadIdx blockIdx blockDim gridDim warpSize Address Shape at run launch encode
"""
SYSTEM_HEADERS = frozenset(_HEADERS.split())
_TAKEN = {*_KEYWORDS.split(), *SYSTEM_HEADERS, *_OTHERS.split()}
# Types, error numbers, limits, the GPUs' vector types, and the functions of their runtimes and of OpenMP.
_RESERVED = re.compile(
    r"(u?int\w*|[a-z]*size|ptrdiff|w?char\d*|l*div|time|clock|off|pid|mode|key|id|dev|max_align)_t"
    r"|E[A-Z0-9]{2,}|(U?INT|SIZE|WCHAR|PTRDIFF)\w*_(MIN|MAX|C|WIDTH)"
    r"|(u?(char|short|int|long|longlong)|float|double)[1-4]|(cuda|cu|hip)[A-Z]\w*|(omp|GOMP)_\w+"
)
# The launcher's templates of these names only gain an overload.
_OVERLOADED = ("at", "run", "launch", "encode")


def suits_a_parameter(name: str) -> bool:
    """Whether the header may show an operand under its own name. One in capitals may be a macro."""
    return name[0].islower() and name != "stream" and not _has_meaning(name)


def _has_meaning(name: str) -> bool:
    return name in _TAKEN or bool(_RESERVED.fullmatch(name))


def check_function_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z]\w{0,99}", name, re.ASCII):
        raise ArgumentError(f"the name must be a C identifier of at most 100 characters, not {name!r}")
    # A function of the C library would be replaced in the whole program. Looking in libm searches libc too.
    if (_has_meaning(name) and name not in _OVERLOADED) or _in_c_library(name):
        raise ArgumentError(
            f"{name} already has a meaning in C, C++ or their libraries; choose another C identifier, such as my_{name}"
        )


def _in_c_library(name: str) -> bool:
    try:
        return bool(ctypes.CDLL("libm.so.6")[name])
    except (AttributeError, OSError):
        return False
