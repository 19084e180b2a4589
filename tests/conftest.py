import os

import pytest

# Tests run side by side, so a thread pool in each would only contend.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs every tool, so a skip there means that an install step broke."""
    report = yield
    if report.skipped and os.environ.get("LOWERPY_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped, which CI does not allow: {report.longrepr}"
    return report
