import functools
import os

import pytest

import crosslane

IS_EMULATED = os.environ.get("CROSSLANE_EMULATED") == "1"


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: it needs a GPU")


def pytest_terminal_summary(terminalreporter):
    if IS_EMULATED:
        terminalreporter.write_line("The GPUs were emulated.")


@functools.cache
def why_there_is_no_gpu():
    try:
        crosslane.Session(devices="gpu").sql("select 1")
    except crosslane.UnavailableError as error:
        return str(error)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_there_is_no_gpu()):
        (pytest.fail if IS_EMULATED else pytest.skip)(reason)


@pytest.fixture
def without_gpu():
    if not why_there_is_no_gpu():
        pytest.skip("this machine has a GPU")
