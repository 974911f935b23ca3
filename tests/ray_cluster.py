"""A Ray cluster of several nodes on loopback, with token authentication and declared GPUs."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from search_support import kill_family, wait_until
from services import HOST, free_ports
from xraytune.run.cluster import LOCAL_ENVIRONMENT, NO_METRICS, OBJECT_STORE_BYTES

# `ray start --address` refuses to stay on loopback, so a node is started as Ray's own tests do.
NODE = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
node = Node(
    RayParams(
        gcs_address=sys.argv[1], num_gpus=int(sys.argv[2]), num_cpus=1, min_worker_port=0,
        max_worker_port=0, dashboard_agent_listen_port=0, object_store_memory=int(sys.argv[3]),
        # Two nodes that start at once would choose the same names.
        raylet_socket_name=f"{sys.argv[4]}.raylet", plasma_store_socket_name=f"{sys.argv[4]}.store",
    ),
    head=False,
)
signal.pause()
"""
# It starts nodes on this machine. Under its own name it needs a file that Ray's wheel lacks.
PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"


class Cluster:
    """Its head has no CPU for trials, as in the shipped specs."""

    def __init__(self, folder, environment):
        self._folder, self._processes = folder, []
        # With this file in the home folder, Ray's dashboard probes no cloud's metadata address.
        (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self._ports = free_ports(4)
        self.address = f"{HOST}:{self._ports[0]}"
        self.job_server = f"http://{HOST}:{self._ports[1]}"
        self.environment = (
            os.environ
            | LOCAL_ENVIRONMENT
            | {
                "HOME": str(folder),
                "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
                "RAY_TMPDIR": str(folder),
                "RAY_AUTH_MODE": "token",
                "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
                # A cluster posts one report even when they are off. This address has no host.
                "RAY_USAGE_STATS_REPORT_URL": "nowhere",
                "OMP_WAIT_POLICY": "PASSIVE",  # the nodes share this machine's cores
                "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            }
            | dict.fromkeys(NO_METRICS, "1")  # as on a user's cluster
            | environment
        )

    def start_head(self, jobs=False, gpu_nodes=0):
        """With `gpu_nodes`, Ray's autoscaler may start so many, of one GPU each."""
        port, dashboard, agent, client = self._ports
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block"]
        command += ["--num-cpus=0", "--num-gpus=0", f"--port={port}", "--min-worker-port=0"]
        command += ["--max-worker-port=0", f"--object-store-memory={OBJECT_STORE_BYTES}"]
        command += [f"--include-dashboard={jobs}", f"--dashboard-port={dashboard}"]
        command += [f"--dashboard-agent-listen-port={agent}", f"--ray-client-server-port={client}"]
        more = {}
        if gpu_nodes:
            command.append(f"--autoscaling-config={self._autoscaling(gpu_nodes)}")
            head = "f" * 51 + "00000"  # the id that the provider expects
            more = dict.fromkeys(
                ("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), head
            )
            more |= {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1"}  # as `ray up` does
        process, log = self._start(command, more)
        wait_until(lambda: "Ray runtime started" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()

    def add_node(self, gpus):
        """It joins within seconds. `kill_family` ends it as a power cut would."""
        own = str(self._folder / f"node{len(self._processes)}")
        words = [self.address, str(gpus), str(OBJECT_STORE_BYTES), own]
        return self._start([sys.executable, "-c", NODE, *words], {"XRAYTUNE_CACHE": own})[0]

    def close(self):
        for process in reversed(self._processes):
            if process.returncode is None:
                kill_family(process)

    def _start(self, command, more):
        log = self._folder / f"{len(self._processes)}.log"
        environment = self.environment | {"PYTHONUNBUFFERED": "1"} | more
        with log.open("wb") as file:
            process = subprocess.Popen(
                command, stdout=file, stderr=file, cwd=self._folder, env=environment
            )
        self._processes.append(process)
        return process, log

    def _autoscaling(self, nodes):
        resources = {"CPU": 1, "GPU": 1, "object_store_memory": OBJECT_STORE_BYTES}
        provider = {"type": "external", "module": PROVIDER, "gcs_address": self.address}
        provider |= dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters"), True)
        config = {
            "cluster_name": "tests",
            "max_workers": nodes,
            "idle_timeout_minutes": 0.1,
            "provider": provider | {"disable_launch_config_check": True, "launch_multiple": True},
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
                "gpu": {"resources": resources, "node_config": {}, "max_workers": nodes},
            },
            "auth": {},
            "file_mounts": {},
        }
        for role in ("", "head_", "worker_"):
            config[f"{role}setup_commands"] = []
        config |= {"initialization_commands": [], "cluster_synced_files": []}
        config |= {"head_start_ray_commands": [], "worker_start_ray_commands": []}
        (self._folder / "autoscaling.yaml").write_text(json.dumps(config))
        return self._folder / "autoscaling.yaml"


@contextmanager
def ray_cluster(environment=None, **head):
    # Ray's sockets need a shorter path than pytest's folders have.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        cluster = Cluster(Path(folder), environment or {})
        try:
            cluster.start_head(**head)
            yield cluster
        finally:
            cluster.close()
