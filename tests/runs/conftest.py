import signal

import pytest


@pytest.fixture
def interruptible():
    """Let Ctrl-C through even if the tests run as a background job, which ignores it."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)
