"""Decides the column ``source`` of results.csv: measured, virtualized, emulated and so on."""

import pandas as pd

from lakeml.data.datasets import Dataset
from lakeml.data.trace import TraceInfo
from lakeml.runner.machine import processor
from lakeml.target.kernel import Kernel
from lakeml.target.standins import standin_source

# The source of figures that a simulator has computed.
SIMULATED = "simulated"


def source_of(origin: Kernel | Dataset | pd.DataFrame | None, *, standin: bool = False) -> str:
    """Return how a kernel's, a dataset's or a trace's results were obtained, such as "emulated".

    ``None`` stands for this process's own processor. With ``standin``, a software device has taken
    the place of real hardware, so the figures are at best "virtualized".
    """
    if isinstance(origin, Dataset):
        source = origin.trace_info.results_source
    elif isinstance(origin, pd.DataFrame):
        source = TraceInfo.of(origin).results_source
    else:
        source = origin.machine.source if origin else processor()[1]
    return standin_source(source) if standin else source
