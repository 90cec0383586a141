import pytest

from tilewright import devices


@pytest.fixture
def nvidia_gpu(monkeypatch):
    """`nvidia_gpu(8, 9)` makes the driver's binding report one GPU, which can be asked about but runs nothing."""
    driver = pytest.importorskip("cuda.bindings.driver")
    from tilewright.devices import cuda

    def plug_in(major, minor, driver_version=13000):
        attributes = {
            "CAPABILITY_MAJOR": major,
            "CAPABILITY_MINOR": minor,
            "MULTIPROCESSOR_COUNT": 50,
            "OPTIN": 101_376,
        }
        answers = {"cuInit": (), "cuDriverGetVersion": (driver_version,), "cuDeviceGetCount": (1,)}
        answers |= {"cuCtxGetCurrent": (0,), "cuDeviceGet": (0,), "cuDeviceGetName": (b"Stand-in\0",)}
        for name, answer in answers.items():
            monkeypatch.setattr(driver, name, lambda *_, answer=answer: (driver.CUresult.CUDA_SUCCESS, *answer))

        def attribute(asked, device):
            return 0, next(value for ending, value in attributes.items() if asked.name.endswith(ending))

        monkeypatch.setattr(driver, "cuDeviceGetAttribute", attribute)
        monkeypatch.setattr(devices, "_opened", {})
        monkeypatch.setitem(devices._DEVICE_FILES, "cuda", "/")
        cuda._started_in.cache_clear()

    yield plug_in
    cuda._started_in.cache_clear()
