"""Starting several processes under torchrun, on loopback."""

import socket
import sys

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "OMP_NUM_THREADS": "1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def torchrun(processes, port=None, node=None):
    where = ["--master-addr", "127.0.0.1", "--master-port", str(port or free_port())]
    nodes = [] if node is None else ["--nnodes", "2", "--node-rank", str(node)]
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(processes), *where, *nodes]
