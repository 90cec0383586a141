"""A small CPU GEMM kernel with faults planted in it, built into real libraries."""

import functools
from dataclasses import dataclass

import pytest

from tilewright_codegen.blueprint import Blueprint
from tilewright_codegen.compile import Toolchain
from tilewright_codegen.contract import Need, Request
from tilewright_codegen.library.compiling import compile_kernels
from tilewright_codegen.library.contents import Contents
from tilewright_codegen.library.draft import Draft
from tilewright_codegen.library.folder import write_folder
from tilewright_codegen.recipe import Argument, Kernel, Launch, Parameter, Rule, Solution
from tilewright_codegen.spec.target_names import resolve_targets

SOURCE = """
struct Arguments {{ {members} }};
extern "C" void {symbol}(const Arguments* p, long long, void*) {{
    auto [a, b, out, m, n, k, lda, ldb, ldc, beta, passes] = *p;
    {before};
    for (int pass = 0; pass < {passes}; ++pass)
        for (long long i = 0; i < m; ++i)
            for (long long j = 0; j < n; ++j) {{
                float sum = 0;
                for (long long s = 0; s < k; ++s) sum += a[i * lda + s] * b[s * ldb + j];
                if (beta != 0) sum += beta * out[i * ldc + j];
                {element};
                if (pass == {passes} - 1) out[i * ldc + j] = sum;
                asm volatile("" :: "r"(sum) : "memory");
            }}
    {after};
}}
"""
FAULTS = {
    "right": {},
    "slow": {"passes": "passes"},
    "skips_most_of_k": {"before": "k /= 8"},
    "drops_the_tail_of_k": {"before": "k -= k % 8"},
    "ignores_lda": {"before": "lda = k"},
    "reads_out_with_beta_0": {"element": "sum += 0 * out[i * ldc + j]"},
    "returns_early_at_k_0": {"before": "if (k == 0) return"},
    "rounds_to_bf16": {"element": "sum = __builtin_bit_cast(float, __builtin_bit_cast(int, sum) + 0x8000 & ~0xffff)"},
    "loses_nan": {"element": "if (sum != sum) sum = 0"},
    "writes_between_rows": {"after": "if (m > 1 && ldc > n) out[n] = 0"},
    "writes_past_the_end": {"after": "out[(m - 1) * ldc + n] = 0"},
    "writes_to_an_input": {"after": "if (k) const_cast<float*>(a)[0] += 1"},
    "multiplies_padding_by_0": {"element": "if (k % 8 && lda > k) sum += 0 * a[i * lda + k]"},
    "reads_past_an_input": {"after": "if (k && lda >= 0) *(volatile const float*)&a[(m - 1) * lda + k + 3]"},
    "wrong_under_one_parameter": {"element": "if (passes == 1) sum += 1"},
    "changes_between_runs": {
        "before": "static int runs; ++runs",
        "element": "if (beta == 0 && sum != int(sum)) sum *= 1 + runs % 2 * 1e-7f",
    },
    "crashes": {"before": "__builtin_trap()"},
    "hangs": {"before": 'for (;;) asm volatile("")'},
    "accepts_nothing": {},
}


@dataclass(frozen=True)
class Planted:
    """The model rates `slow` as the best of the sound kernels, and every faulty one as better still."""

    name: str
    tile = {"m": 8, "n": 8, "k": 8}  # noqa: RUF012
    needs = dict.fromkeys(("a", "b", "out"), Need(vector=1))

    def solution(self, terms):
        passes = Parameter("passes", 12, (1, 12))
        epilogue, matrices = terms.epilogue, {"a": terms.a, "b": terms.b, "c": terms.out}
        arguments = (
            Argument("a", "pointer", terms.a.pointer, "const float*"),
            Argument("b", "pointer", terms.b.pointer, "const float*"),
            Argument("out", "pointer", terms.out.pointer, "float*"),
            *(Argument(size, "i64", getattr(terms, size)) for size in "mnk"),
            *(Argument(f"ld{letter}", "i64", matrix.row_stride) for letter, matrix in matrices.items()),
            Argument("beta", "f32", epilogue.beta),
            Argument("passes", "i32", passes.term),
        )
        parts = {"symbol": self.name, "before": "", "element": "", "after": "", "passes": "3", **FAULTS[self.name]}
        kernel = Kernel(self.name, lambda signature: SOURCE.format(members=" ".join(signature.members), **parts))
        plain = epilogue.alpha == 1, epilogue.bias_kind == 0, epilogue.activation == 0, terms.batch == 1
        rules = [Rule(holds, "only a plain GEMM") for holds in plain]
        rules += [Rule(terms.k < 0, "nothing")] if self.name == "accepts_nothing" else []
        cost = terms.m * terms.n * terms.k * {"right": 3e-3, "slow": 2e-3}.get(self.name, 1e-3) + 1
        return Solution(tuple(rules), (Launch(kernel, arguments, (1, 1, 1), cost),), parameters=(passes,))


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """`planted("right", "crashes")` gives the folder of a library with instances of those names."""

    @functools.cache
    def build(*names):
        (target,) = resolve_targets(["cpu"])
        request = Request(target, "gemm", "planted", "f32", "f32", "rrr", "mnk_padding", Planted.tile)
        draft = Draft({name: Blueprint(request, Planted(name)) for name in names})
        contents = Contents(draft, {})
        contents.add_sources()
        contents.add_binaries(compile_kernels(list(draft.kernels.values()), Toolchain())[0])
        folder = tmp_path_factory.mktemp("planted") / "lib"
        write_folder(folder, contents.files())
        return folder

    return build
