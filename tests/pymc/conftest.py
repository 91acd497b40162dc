import pytensor
import pytest


@pytest.fixture(autouse=True)
def no_compiler(request):
    """Quick tests run PyTensor in Python; slow ones use the default backend."""
    if request.node.get_closest_marker("slow"):
        yield
    else:
        with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
            yield
