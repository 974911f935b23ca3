import os

import pytest
from hypothesis import settings

import xraytune
from support import CXR3
from xraytune.data.synthetic import draw_dataset

pytest_plugins = ["services"]

settings.register_profile("quick", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("quick")

# Tests never reach a user's own cluster, tracking server or cloud account.
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", *(n for n in os.environ if n[:4] == "AWS_")):
    os.environ.pop(name, None)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reports to its makers once imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """About 130 drawn images in class folders, with labels.csv. Do not change them."""
    folder = tmp_path_factory.mktemp("images")
    draw_dataset(folder, patients=30, size=32)
    return folder


@pytest.fixture(scope="session")
def shards(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    xraytune.ingest(images, folder)
    return folder


@pytest.fixture
def cxr3():
    if not CXR3.is_dir():
        pytest.skip("the cxr3 chest X-rays are not here; XRAYTUNE_CXR3 names their folder")
    return CXR3
