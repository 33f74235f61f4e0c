"""The worker's process. It takes a WorkerConfig as JSON and, without a kernel, its channels."""

import json
import os
import sys

from lakeml.errors import LakemlError, reported
from lakeml.offload import ends
from lakeml.offload.options import SERVING, WorkerConfig
from lakeml.offload.worker import Worker


def main() -> None:
    """Serve the kernel, or else each of the given channels in turn."""
    options = WorkerConfig(**json.loads(sys.argv[1]))
    worker = Worker(options)
    if not sys.argv[2:]:
        end = ends.attach(options, worker.device_name)
        print(SERVING + worker.device_name, flush=True)
        raise LakemlError(f"the channel to the kernel failed: {os.strerror(worker.serve(end))}")
    for options.channel, options.poll_us, memory, wait, wake in map(json.loads, sys.argv[2:]):
        end = ends.make_end(options, memory, wait, wake, is_worker=True)
        print(SERVING + worker.device_name, flush=True)
        worker.serve(end)


if __name__ == "__main__":
    with reported(debug=False):
        main()
