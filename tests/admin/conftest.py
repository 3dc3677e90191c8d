import pytest

from taintguard.admin import Admin


@pytest.fixture
def admin(guard):
    return Admin(guard)
