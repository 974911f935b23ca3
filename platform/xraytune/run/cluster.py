"""Starting a private Ray on this machine, or joining a cluster."""

import gc
import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from unittest.mock import patch

import ray
from ray._private import node, ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from xraytune.run.environment import environment
from xraytune_trials.garbage import collection_paused

# From its second start in a process, Ray leaves a thread that exports metrics. That thread logs
# while the process exits, and can crash it. Either switch alone leaves such a thread.
NO_METRICS = {"RAY_enable_metrics_collection": "0", "RAY_enable_open_telemetry": "0"}
LOCAL_ENVIRONMENT = NO_METRICS | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: every listener on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",  # Ray's 15 would starve training on a machine that others use
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # `uv run` would upload the working directory
}
OBJECT_STORE_BYTES = 100 << 20  # only small messages pass through Ray


@contextmanager
def loopback_only() -> Iterator[None]:
    """Ray nodes started in here listen on loopback and contact nothing else."""
    # A token for this Ray alone. Left to itself, Ray would keep one in the user's home folder.
    token = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    forget_token = AuthenticationTokenLoader.instance().reset_cache
    with (
        environment(LOCAL_ENVIRONMENT | token),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read when Ray was imported
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # This process probes cloud metadata addresses even with usage statistics off, and has no
        # switch. Should Ray rename the method, patching fails rather than letting it probe.
        patch.object(node.Node, "start_api_server"),
    ):
        forget_token()
        try:
            yield
        finally:
            forget_token()


@contextmanager
def connected() -> Iterator[None]:
    """Use the caller's Ray, or the cluster in RAY_ADDRESS, or else a private local one."""
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints its warnings to stdout
        if not ray.is_initialized():
            if os.environ.get("RAY_ADDRESS", "local") not in ("", "local"):
                stack.enter_context(environment(NO_METRICS))  # the cluster's nodes keep theirs
                ray.init(log_to_driver=False, logging_level=logging.ERROR)
            else:
                stack.enter_context(loopback_only())
                ray.init(
                    "local",
                    include_dashboard=False,
                    object_store_memory=OBJECT_STORE_BYTES,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                )
            stack.callback(_shut_down)
        yield


def _shut_down() -> None:
    """A Ray object that another thread collects during the shutdown ends the whole process."""
    gc.collect()
    with collection_paused():
        ray.shutdown()
