import os
from contextlib import nullcontext

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.emulator import emulated
from tests.sampling_reference import Place

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)  # tests run in parallel processes

NOT_CUDA_CPP = ("register", "radix", "radix_deterministic", "streaming", "looped", "persistent", "cooperative")


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, default=180, help="how many random cases the differential run takes")
    parser.addoption("--emulate", action="store_true", help="where a test runs a model, run the emulated kernel (slow)")


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))


@pytest.fixture(autouse=True, scope="session")
def _no_stored_tunings(tmp_path_factory):
    os.environ["TOPKLAB_TUNINGS"] = str(tmp_path_factory.mktemp("tunings"))


@pytest.fixture(params=[pytest.param("cpu", id="model"), pytest.param("cuda", id="gpu", marks=pytest.mark.gpu)])
def device(request):
    """Where a named variant runs: its model on the CPU, or its kernels on the GPU."""
    if request.param == "cpu" and request.config.getoption("--emulate"):
        if getattr(request.node, "callspec", None) and request.node.callspec.params.get("variant") in NOT_CUDA_CPP:
            pytest.skip("the emulator runs CUDA C++ only")
        with emulated():
            yield request.param
    else:
        yield request.param


@pytest.fixture(params=[pytest.param("cpu", id="emulator"), pytest.param("cuda", id="gpu", marks=pytest.mark.gpu)])
def real_kernels(request):
    """Where a named variant's CUDA C++ source runs: in the emulator on the CPU, or on the GPU."""
    with emulated() if request.param == "cpu" else nullcontext():
        yield request.param


@pytest.fixture(params=["twin", "emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def place(request):
    """Where `sample` and `logprobs` run."""
    return Place(request.param)


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def kernel_place(request):
    return Place(request.param)


@pytest.fixture(params=["twin", pytest.param("gpu", marks=pytest.mark.gpu)])
def quick_place(request):
    """For tests of many draws, which would take the emulator hours."""
    return Place(request.param)
