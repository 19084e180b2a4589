import pytest
from support import native


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The build that a user gets."""
    return native.host(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def sanitized(tmp_path_factory):
    return native.sanitized(tmp_path_factory.mktemp("sanitized"))
