"""A store for work that must leave nothing behind."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def scratch_store() -> Iterator[None]:
    """Jobs in the block use an empty cache, which then goes. Load downloaded data beforehand."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, MI_LIB_CACHE=folder):
        yield
