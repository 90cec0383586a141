import ctypes
import platform

import numpy as np
import pytest

from tilewright_codegen.compile import compile_source
from tilewright_codegen.source.rendering import prelude_for

HOST = "cpu-avx2" if platform.machine() == "x86_64" else "cpu-neon"


@pytest.fixture
def elementwise(tmp_path):
    """Applies a C++ expression of `x` to an array, with the prelude, on this machine."""

    def apply(expression, values, source_type, result_type, result_dtype):
        body = f"""extern "C" void apply(const {source_type}* values, {result_type}* results, i64 count) {{
            for (i64 i = 0; i < count; ++i) {{ const {source_type} x = values[i]; results[i] = {expression}; }}
        }}"""
        source = prelude_for(body, "cpu") + body
        binary = tmp_path / f"{len(list(tmp_path.iterdir()))}.so"
        binary.write_bytes(compile_source(source, HOST).data)
        values = np.ascontiguousarray(values)
        results = np.empty(values.shape, result_dtype)
        addresses = (ctypes.c_void_p(array.ctypes.data) for array in (values, results))
        ctypes.CDLL(str(binary)).apply(*addresses, ctypes.c_int64(values.size))
        return results

    return apply
