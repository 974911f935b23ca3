import os
import subprocess
import sys

import pytest

TWO_RAYS_AND_A_SLOW_EXIT = """
import ctypes, time
# Registered before Ray loads, so it sleeps after Ray's own destructors have run.
libc = ctypes.CDLL(None)
libc["__cxa_atexit"](libc.sleep, ctypes.c_void_p(25), None)

import ray
from xraytune.run.cluster import connected
for _ in range(2):
    with connected():
        ray.get(ray.remote(lambda: 1).remote())
        time.sleep(5)  # until Ray exports metrics
"""


@pytest.mark.slow
def test_a_program_that_starts_ray_twice_exits_cleanly():
    spoil_freed_memory = os.environ | {"MALLOC_PERTURB_": "165"}
    ended = subprocess.run([sys.executable, "-c", TWO_RAYS_AND_A_SLOW_EXIT], env=spoil_freed_memory)
    assert ended.returncode == 0
