import pytest

import tilewright_codegen


@pytest.fixture(scope="session")
def lib():
    return tilewright_codegen.on_demand()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    with pytest.importorskip("torch").backends.cudnn.flags(enabled=True, allow_tf32=False):  # PyTorch is the reference
        yield request.param
