"""Small kernels that are right, and the same kernels with one fault planted."""

import struct

import numpy as np
import pytest

from tilewright_codegen.emulator.faults import KernelFault, NotEmulated
from tilewright_codegen.emulator.kernel import EVENTS, EmulatedKernel, compile_kernel, compile_machine
from tilewright_codegen.targets import find_target

REVERSE = """
struct alignas(16) Four { float item[4]; };
static __attribute__((device)) Four load(const float* at) { return *(const Four*)at; }
extern "C" __attribute__((global, amdgpu_flat_work_group_size(128, 128)))
void kernel(const float* in, float* out, int n) {
    __attribute__((shared, aligned(16))) float stage[512];
    const int thread = __builtin_amdgcn_workitem_id_x();
    for (int start = 0; start < n; start += 512) {
        *(Four*)(stage + 4 * thread) = load(in + start + 4 * thread);
        __builtin_amdgcn_s_barrier(); // written
        #pragma unroll
        for (int i = thread; i < 512; i += 128) out[start + i] = stage[511 - i];
        __builtin_amdgcn_s_barrier(); // read
    }
}"""

# One 16x8x16 product: A, then B with its k rows one after another, copied asynchronously.
PRODUCT = """
extern "C" __global__ void __launch_bounds__(32, 1) kernel(const unsigned short* in, float* out, int n) {
    extern __shared__ __align__(128) unsigned char shared[];
    const unsigned lane = threadIdx.x, base = __cvta_generic_to_shared(shared);
    for (int i = lane; i < 48; i += 32)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :: "r"(base + 16 * i), "l"(in + 8 * i), "r"(8 * i < n ? 16 : 0) : "memory");
    asm volatile("cp.async.commit_group;");
    asm volatile("cp.async.wait_group %0;" :: "n"(0));
    __syncwarp();
    unsigned a[4], b[2];
    float d[4] = {};
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(base + lane % 16 * 32 + lane / 16 * 16));
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];"
                 : "=r"(b[0]), "=r"(b[1]) : "r"(base + 512 + lane % 16 * 16));
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    for (int i = 0; i < 4; ++i) atomicAdd(out + (lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2, d[i]);
}"""


def launch(source, target, values, outputs, threads, shared_bytes=0, grid=(1, 1, 1), method="run"):
    out = np.zeros(outputs, np.float32)
    spans = [(array.ctypes.data, array.ctypes.data + array.nbytes) for array in (values, out)]
    arguments = struct.pack("QQi", values.ctypes.data, out.ctypes.data, values.size)
    kernel = EmulatedKernel(source, "kernel", find_target(target), optimized=method == "run")
    trace = getattr(kernel, method)(grid, (threads, 1, 1), shared_bytes, arguments, spans)
    return out if trace is None else trace


def reverse(source, **options):
    return launch(source, "gfx942", np.arange(1024, dtype=np.float32), 1024, 128, **options)


def planted(source, right, wrong):
    assert source.count(right) == 1
    return source.replace(right, wrong)


def test_a_small_block_has_room_for_large_frames():
    body = "volatile float sums[40000]; sums[thread] = 0; for (int start = sums[thread];"
    assert reverse(planted(REVERSE, "for (int start = 0;", body))[0] == 511


def test_waves_exchange_through_shared_memory():
    np.testing.assert_array_equal(reverse(REVERSE).reshape(2, 512), np.arange(1024).reshape(2, 512)[:, ::-1])


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("__builtin_amdgcn_s_barrier(); // written", "", "unwritten .* byte 2044"),
        ("__builtin_amdgcn_s_barrier(); // read", "", "missing barrier"),
        ("s_barrier(); // read", "wave_barrier();", "missing barrier"),
        ("(stage + 4 * thread)", "(stage + 4 * (thread / 2))", "missing barrier .* since thread 0 wrote"),
        ("start < n", "start <= n", r"reads \d+ bytes at offset 4,096 of a buffer of 4,096"),
        ("out[start + i]", "out[start + i + 1]", "writes 4 bytes at offset 4,096"),
        ("stage[511 - i]", "stage[512 - i]", "out of bounds"),
        ("stage[511 - i]", "*(stage + 512 - i)", "out of bounds"),
        ("stage[511 - i]", "stage[n / i]", "divides by zero"),
        ("in + start", "in + 1 + start", "multiple of 16"),
    ],
)
def test_a_planted_fault_is_reported(right, wrong, message):
    with pytest.raises(KernelFault, match=message):
        reverse(planted(REVERSE, right, wrong))


def test_a_fault_quotes_its_line_and_the_caller_and_the_next_launch_works():
    with pytest.raises(KernelFault, match=r"line 3: .*Four load.*\n  line 9: .*load\(in") as caught:
        reverse(planted(REVERSE, "in + start", "in + 1 + start"))
    assert caught.value.kind == "misaligned"
    assert reverse(REVERSE)[0] == 511


@pytest.mark.parametrize("options", [{"grid": (1, 65536, 1)}, {"grid": (0, 1, 1)}, {"shared_bytes": 65536}])
def test_a_launch_past_the_targets_limits_is_refused(options):
    with pytest.raises(KernelFault, match="gfx942 cannot launch"):
        reverse(REVERSE, **options)


def test_a_trace_has_the_sources_accesses():
    trace = reverse(REVERSE, method="trace")
    writes = trace[trace["event"] == EVENTS.index("shared write")]
    assert len(writes) == 256
    assert (writes["bytes"] == 16).all()
    assert (writes["address"] == 16 * writes["thread"]).all()


@pytest.mark.parametrize("rows_of_b", [16, 9])
def test_async_copies_ldmatrix_mma_and_atomics(rows_of_b):
    values = np.random.default_rng(0).integers(-5, 6, 256 + 8 * rows_of_b).astype(np.float16)
    out = launch(PRODUCT, "sm_80", values, (16, 8), 32, shared_bytes=768, grid=(1, 3, 1))
    np.testing.assert_array_equal(out, 3 * values[:256].reshape(16, 16)[:, :rows_of_b] @ values[256:].reshape(-1, 8))


@pytest.mark.parametrize(
    ("right", "wrong", "kind"),
    [
        ('"n"(0)', '"n"(1)', "missing wait"),
        ("__syncwarp();", "", "missing barrier"),
        ("base + 512", "base + 520", "misaligned"),
        ("i < 48", "i < 49", "out of bounds"),
        ("i < 48", "i < 47", "unwritten"),
        ("unsigned a[4]", "if (lane == 7) return; unsigned a[4]", "partial wave"),
    ],
)
def test_a_planted_fault_in_a_cuda_kernel_is_reported(right, wrong, kind):
    with pytest.raises(KernelFault) as caught:
        launch(planted(PRODUCT, right, wrong), "sm_80", np.ones(384, np.float16), 128, 32, shared_bytes=768)
    assert caught.value.kind == kind


@pytest.mark.parametrize(
    ("target", "expression", "expected"),
    [
        ("gfx942", "__builtin_amdgcn_ds_bpermute(4 * (i + 1), i)", lambda i: i // 64 * 64 + (i + 1) % 64),
        ("gfx1100", "i % 32 < 3 ? 0 : __builtin_amdgcn_readfirstlane(i)", lambda i: (i % 32 >= 3) * (i // 32 * 32 + 3)),
        ("gfx942", "__builtin_amdgcn_perm(0x0700, i, 0x0c0d0500)", lambda i: 0xFF0700 + i),
        ("gfx942", "__builtin_amdgcn_raw_buffer_load_b64(BUFFER, 8 * i, 0, 0)[1]", lambda i: (2 * i + 1) * (i < 4)),
        ("sm_80", "__shfl_sync(~0u, i, 5)", lambda i: i // 32 * 32 + 5),
        ("sm_80", "__shfl_xor_sync(~0u, i, 17)", lambda i: i ^ 17),
        ("sm_80", "__byte_perm(i, 0x0700, 0x1150)", lambda i: 0x0700 + i),
    ],
)
def test_builtins_follow_the_manuals(target, expression, expected):
    thread = "threadIdx.x" if target == "sm_80" else "__builtin_amdgcn_workitem_id_x()"
    source = f"""
    #define BUFFER __builtin_amdgcn_make_buffer_rsrc(in, 0, 4 * (n - 1), 0)
    extern "C" void kernel(int* in, float* out, int n) {{ const int i = {thread}; out[i] = {expression}; }}"""
    result = launch(source, target, np.arange(10, dtype=np.int32), 128, 128)
    np.testing.assert_array_equal(result, expected(np.arange(128)))


def test_unknown_assembly_is_named():
    with pytest.raises(NotEmulated, match=r"wgmma\.fence"):
        EmulatedKernel(planted(PRODUCT, "cp.async.commit_group", "wgmma.fence"), "kernel", find_target("sm_90a"))


@pytest.mark.parametrize("host", ["cpu-avx2", "cpu-neon"])
def test_the_emulator_compiles_for_both_hosts(host):
    assert "tw_emulator_run" in compile_machine(host).kernels
    assert "tw_emulator_image" in compile_kernel(PRODUCT, "kernel", find_target("sm_80"), host).kernels
