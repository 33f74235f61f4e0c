"""In a guest: starts up once, and then forks a worker for each channel that is written to a FIFO.

An emulated CPU takes minutes to import PyTorch. Without models, its answers are read from a table.
"""

import json
import os
import signal
import sys
from array import array
from pathlib import Path

from lakeml.kernel.abi import Head
from lakeml.offload import ends
from lakeml.offload.options import WorkerConfig
from lakeml.offload.worker import Worker


def scores_of(rows):
    values = rows.cast("q").tolist()
    return [table[str(values[at : at + 4])] for at in range(0, len(values), 4)]


def predict(name, rows, count, row_format, scores, score_format):
    scores[:] = array("q", (round(1e6 * y) for row in scores_of(rows) for y in row)).tobytes()
    return len(scores)


def classify(name, columns, rows, staged, decisions):
    if name == b"example":
        classes = [row.index(max(row)) for row in scores_of(rows)]
    else:
        at = [line.split()[1] for line in columns.splitlines()].index(b"size_bytes")
        classes = [size > 8192 for size in rows.cast("q")[at :: len(columns.splitlines())]]
    decisions[:] = array("q", classes).tobytes()
    return Head.MULTICLASS


fifo, answers, *models = sys.argv[1:]
table, models = json.loads(Path(answers).read_text()), dict(pair.split("=", 1) for pair in models)
options = WorkerConfig(region_mib=8, torch=bool(models), models=models)
worker = Worker(options)
worker.handlers = {"predict": predict, "classify": classify} | worker.handlers
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
os.mkfifo(fifo)
with open(os.open(fifo, os.O_RDWR)) as requests:
    for options.channel in map(str.strip, requests):
        if not os.fork():
            worker.serve(ends.attach(options, worker.device_name))
            os._exit(1)
