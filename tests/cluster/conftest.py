"""Ray starts only where scripts/local_ray.py has confined it.

Anywhere else the one test that is collected is test_confined.py's, which runs the rest there.
"""

import os
from pathlib import Path

import pytest
from support.scripts import environment

from scripts import local_ray

OUTER = Path(__file__).with_name("test_confined.py")


def pytest_ignore_collect(collection_path):
    if collection_path.name.startswith("test_"):
        return (collection_path == OUTER) == local_ray.is_confined() or None
    return None


@pytest.fixture(scope="session")
def cluster():
    import ray

    os.environ["PYTHONPATH"] = environment()["PYTHONPATH"]
    with local_ray.cluster() as nodes:
        ray.init(nodes.address, log_to_driver=False)
        yield nodes
        ray.shutdown()
