import os
import subprocess
import sys

import pytest

from ray_cluster import ray_cluster

pytestmark = pytest.mark.slow

TWO_RAYS_AND_A_SLOW_EXIT = """
import ctypes, time
# Registered before Ray loads, so it sleeps after Ray's own destructors have run.
libc = ctypes.CDLL(None)
libc["__cxa_atexit"](libc.sleep, ctypes.c_void_p(25), None)

import ray
from xraytune.run.cluster import connected
for _ in range(2):
    with connected():
        ray.get(ray.remote(num_cpus=0)(lambda: 1).remote())
        time.sleep(5)  # until Ray exports metrics
print("done with Ray", flush=True)
"""


def start_program(environment):
    spoil_freed_memory = {"MALLOC_PERTURB_": "165"}
    command = [sys.executable, "-c", TWO_RAYS_AND_A_SLOW_EXIT]
    return subprocess.Popen(command, env=environment | spoil_freed_memory, stdout=subprocess.PIPE)


def test_a_program_that_starts_ray_twice_exits_cleanly():
    with start_program(os.environ) as program:
        assert program.wait() == 0


def test_a_program_that_joined_a_cluster_twice_outlives_it():
    with ray_cluster() as cluster:
        program = start_program(cluster.environment | {"RAY_ADDRESS": cluster.address})
        assert program.stdout.readline() == b"done with Ray\n"
    with program:
        assert program.wait() == 0
