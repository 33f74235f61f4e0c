"""In a guest: imports PyTorch once, and then forks a worker for each channel written to a FIFO."""

import os
import signal
import sys

from lakeml.offload import ends
from lakeml.offload.options import WorkerConfig
from lakeml.offload.worker import Worker

fifo, *models = sys.argv[1:]
options = WorkerConfig(region_mib=8, models=dict(each.split("=", 1) for each in models))
worker = Worker(options)
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
os.mkfifo(fifo)
with open(os.open(fifo, os.O_RDWR)) as wishes:
    for options.channel in map(str.strip, wishes):
        if not os.fork():
            worker.serve(ends.attached(options, worker.title))
            os._exit(1)
