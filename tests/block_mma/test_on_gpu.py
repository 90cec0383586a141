"""On a real GPU: what is too large for the emulator, and the fused kernels."""

import pytest

import tilewright_codegen

pytestmark = pytest.mark.gpu("sm_90a")
torch = pytest.importorskip("torch")

SPEC = """
    version: 1
    name: large
    op: gemm
    kernel: block_mma
    targets: [sm_90a]
    dtypes: [f16]
    layouts: [rrr]
    specializations: [mnk_padding]
    repack: true
    tiles: [{m: 16, n: 16, k: 32, index_bits: [32, 64]}]
    ---
    version: 1
    name: large_conv
    op: conv
    kernel: block_mma
    targets: [sm_90a]
    dtypes: [f16]
    layouts: [nhwc]
    specializations: [odd_c]
    directions: [forward, backward_data]
    repack: true
    tiles: [{m: 64, n: 16, k: 16}]
"""


def integers(*shape):
    return torch.randint(-2, 3, shape, device="cuda", dtype=torch.float16)


@pytest.mark.parametrize("batch", [(), (2**22,)])
def test_a_gemm_past_2_to_the_31_elements(build_library, batch):
    library = build_library(SPEC)
    a, b = integers(*batch, 17 if batch else 2**26 + 1, 32), integers(32, 32)
    expected = (a.view(-1, 32) @ b).view(a.shape)
    for instance in library.instances(op="gemm"):
        assert torch.equal(
            library.gemm(a, b.expand(*batch, 32, 32).clone() if batch else b, instance=instance), expected
        )


def test_a_convolution_past_2_to_the_31_elements(build_library):
    library, w = build_library(SPEC), integers(3, 9, 2, 2)
    x = integers(241, 1000, 1000, 9).permute(0, 3, 1, 2)
    y = library.conv(x, w, stride=2)
    dx = library.conv_backward_data(y.sign(), w, x.shape, stride=2)
    for image in (slice(0, 1), slice(240, 241)):
        assert torch.equal(y[image].double(), torch.conv2d(x[image].double(), w.double(), stride=2))
        assert torch.equal(dx[image].double(), torch.conv_transpose2d(y[image].sign().double(), w.double(), stride=2))


FUSED = """
    defaults: {version: 1, targets: [sm_90a], dtypes: [bf16]}
    ---
    op: gemm
    kernel: block_mma
    layouts: [rcr, rrr]
    specializations: [mnk_padding]
    epilogues:
      - {formula: "relu(acc + skip)", operands: {skip: full}}
      - {formula: "silu(gate) * up", gating: halves}
      - {formula: "silu(gate) * up", gating: pairs}
    tiles: [{m: 128, n: 128, k: 32}]
"""
FUSED_CONVOLUTION = """
    ---
    op: conv
    directions: [forward, backward_data]
    epilogues: [{formula: "maximum(acc * s + skip, c)", operands: {s: column, skip: full, c: scalar}}]
    %s
"""


def test_formulas_in_the_portable_families(build_folder, run_cli):
    families = [
        "kernel: block_mma; layouts: [nhwc]; repack: true; tiles: [{m: 64, n: 64, k: 32}]",
        "kernel: direct3x3; layouts: [nchw]; dtypes: [f32]; tiles: [{}]",
        "kernel: depthwise; layouts: [nhwc]; tiles: [{}, {taps: 3}]",
    ]
    spec = FUSED + "".join(FUSED_CONVOLUTION % keys.replace("; ", "\n    ") for keys in families)
    result = run_cli("verify", "--library", build_folder(spec), "--every", 2)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("options", [{}, {"deterministic": False}, {"batch_invariant": True}])
def test_the_shipped_instances_keep_a_long_sum_of_i8_exact(options):
    library, a = tilewright_codegen.on_demand(), torch.full((130, 2**18), -128, device="cuda", dtype=torch.int8)
    assert (library.gemm(a, a.T, out_dtype="f32", **options) == 2**32).all()
    assert (library.gemm(a, a.T, **options) == 2**31 - 1).all()
    dy, w = a[:1].view(1, -1, 1, 1), a[:2].T.reshape(-1, 2, 1, 1)
    dx = library.conv_backward_data(dy, w, (1, 2, 2, 1), stride=2, out_dtype="f32")
    assert dx.flatten().tolist() == [2**32, 0, 2**32, 0]


@pytest.mark.parametrize("spec", ["gemm/gpu_f64", "gemm/gpu_f32", "conv/gpu_tf32", "grouped_gemm/gpu_tf32"])
def test_the_shipped_instances_of_f64_f32_and_tf32(build_folder, run_cli, root, spec):
    folder = build_folder((root / f"instance_specs/{spec}.yaml").read_text(), "sm_90a")
    result = run_cli("verify", "--library", folder)
    assert result.returncode == 0, result.stdout


def test_enable_takes_f64_and_follows_the_flags_for_tf32():
    from tilewright.torch import enable

    x = torch.full((4096, 64), 1 + 3 * 2.0**-12, device="cuda")
    images, eye = x.view(1, 64, 64, 64), torch.eye(64, device="cuda")
    with enable(tilewright_codegen.on_demand()) as routing:
        assert torch.equal(x @ eye, x)
        assert torch.equal(x.double() / 3 @ eye.double(), x.double() / 3)
        w = torch.zeros(64, 64, 3, 3, device="cuda")
        w[:, :, 1, 1] = eye
        for allowed, expected in ((True, 1 + 2.0**-10), (False, x[0, 0])):
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed):
                assert (torch.conv2d(images, w, padding=1) == expected).all()
    assert routing.taken == {"mm": 2, "convolution": 2}
