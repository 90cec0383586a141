"""The versions of CUDA and CuPy that are taken, and what the others are told."""

import contextlib
import importlib.util
import sys
import tomllib
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

import tilewright
from tilewright.devices import Location, devices_of, driver_versions
from tilewright_codegen.library import wheel


@pytest.fixture
def driver():
    return pytest.importorskip("cuda.bindings.driver")


@pytest.mark.parametrize(("served", "bound"), [(12000, 12090), (12080, 12090), (13000, 12090), (13000, 13050)])
def test_a_driver_serves_bindings_of_its_major_version_or_an_earlier_one(
    nvidia_gpu, driver, monkeypatch, served, bound
):
    nvidia_gpu(9, 0, served)
    monkeypatch.setattr(driver, "CUDA_VERSION", bound)
    assert devices_of("cuda")[0].targets == ("sm_90a",)
    assert driver_versions("cuda").startswith(f"driver for CUDA {served // 1000}.")


@pytest.mark.parametrize(
    ("served", "bound", "words"),
    [
        (11080, 12090, "driver 525 or later"),
        (12080, 13000, r"driver 580 or later, or .*==12\.\*"),
        (12080, 11080, ">=12.9"),
    ],
)
def test_any_other_pair_is_told_what_to_install(nvidia_gpu, driver, monkeypatch, served, bound, words):
    nvidia_gpu(9, 0, served)
    monkeypatch.setattr(driver, "CUDA_VERSION", bound)
    with pytest.raises(tilewright.DeviceError, match=words):
        devices_of("cuda")


def test_a_binary_that_a_cuda_12_driver_refuses_is_explained(nvidia_gpu, driver, monkeypatch):
    nvidia_gpu(9, 0, 12080)
    monkeypatch.setattr(driver, "CUDA_VERSION", 12090)
    monkeypatch.setattr(driver, "cuModuleLoadData", lambda _: (driver.CUresult.CUDA_ERROR_INVALID_IMAGE, None))
    monkeypatch.setattr(driver, "cuGetErrorString", lambda _: (0, b"device kernel image is invalid"))
    (device,) = devices_of("cuda")
    monkeypatch.setattr(device, "current", contextlib.nullcontext)
    with pytest.raises(tilewright.DeviceError, match=r"a\.cubin.*INVALID_IMAGE.*`cuda12`"):
        device.launcher(SimpleNamespace(read=str, digest=str), "sm_90a", SimpleNamespace(binary="a.cubin", symbol="a"))


def test_the_extra_and_a_packed_wheel_ask_for_one_range_that_pytorch_can_share(root):
    (extra,) = tomllib.loads((root / "pyproject.toml").read_text())["project"]["optional-dependencies"]["cuda"]
    wanted = Requirement(extra).specifier
    assert wanted == Requirement(wheel._DRIVER_BINDINGS["cuda"]).specifier
    assert all(pinned in wanted for pinned in ("12.9.4", "13.0.3"))


@pytest.fixture
def with_cupy(monkeypatch):
    """Imports the module anew, over a stand-in that has only the calls of one version."""

    def load(version, **calls):
        cuda = SimpleNamespace(Device=contextlib.nullcontext, **calls)
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(__version__=version, cuda=cuda))
        specification = importlib.util.find_spec("tilewright.arrays.cupy_arrays")
        module = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(module)
        return module.FRAMEWORK

    return load


def test_cupy_13_and_14_enter_a_foreign_stream(with_cupy):
    entered = []

    @contextlib.contextmanager
    def stream(handle):
        entered.append(handle)
        yield

    newer = SimpleNamespace(from_external=lambda owner: stream(owner.__cuda_stream__()[1]))
    for framework in with_cupy("13.6.0", ExternalStream=stream), with_cupy("14.0.0rc1", Stream=newer):
        with framework.using(0x700, Location("cuda")):
            assert entered.pop() == 0x700
    with pytest.raises(tilewright.Error, match=r"CuPy 13 or later, not 12\.3\.0"):
        with_cupy("12.3.0")
