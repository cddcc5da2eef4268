"""As the rig's --program: each node's first process becomes the real torchrun, which starts train.py.

torchrun.py [--max-restarts=N] ARGUMENTS OF train.py
"""

import os
import socket
import sys
from pathlib import Path

OF_A_RANK = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_RANK")


def become_launcher() -> None:
    gpus = int(os.environ["LOCAL_WORLD_SIZE"])
    options = [f"--nnodes={int(os.environ['WORLD_SIZE']) // gpus}", f"--nproc-per-node={gpus}"]
    options += [f"--node-rank={os.environ['GROUP_RANK']}", "--rdzv-id=train", "--local-addr=127.0.0.1"]
    options += ["--master-addr=127.0.0.1", f"--master-port={os.environ['MASTER_PORT']}"]
    restarts = [word for word in sys.argv[1:] if word.startswith("--max-restarts=")]
    if restarts:  # in a store that outlives an attempt, ranks can find the old communicator's id
        options += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{os.environ['MASTER_PORT']}"]
        os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    training = [str(Path(__file__).with_name("train.py")), *sys.argv[1 + len(restarts) :]]
    environment = {name: value for name, value in os.environ.items() if name not in OF_A_RANK}
    os.execve(sys.executable, [sys.executable, __file__, *options, *restarts, *training], environment)


def launch() -> None:
    from torch.distributed import run  # the other processes exit before this, which is slow

    # The nodes' names are made up, so no name server is asked about them.
    socket.getfqdn = lambda name="": name or socket.gethostname()
    run.main()


if __name__ == "__main__":
    if "RANK" not in os.environ:
        launch()
    elif os.environ["LOCAL_RANK"] == "0":
        become_launcher()
