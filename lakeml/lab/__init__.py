"""The public API for writing an experiment. Every bundled experiment is written with it."""

from lakeml.bpf.policy import BpfPolicy, bpf_policy, check_bpf_policy
from lakeml.collect.recorder import prepare_workload
from lakeml.config.schema import ProbeConfig, TaskConfig, WorkloadConfig
from lakeml.kernel.guards import Guard
from lakeml.kernel.status import Counters, SlotStatus
from lakeml.lab.ab_testing import AbResult, ab_test, check_ab_test
from lakeml.lab.comparison import Backend, Outcome, best_rule, compare
from lakeml.lab.hooks import enforce, load_module, shadow
from lakeml.lab.launch import main
from lakeml.lab.learning import baselines, fit, importance, off_policy, score, trace, train
from lakeml.lab.run import Run
from lakeml.lab.sources import SIMULATED, source_of
from lakeml.live.ab import AbConfig
from lakeml.live.history import keeping_history
from lakeml.live.output_metrics import OutputMetric
from lakeml.live.session import HookSession, hook_session, reserve_slot
from lakeml.live.shadow import probe_and_tuning
from lakeml.report.leads import Estimate, Lead, lead
from lakeml.report.page import Page, Section
from lakeml.report.plots import PALETTE, draw_sweep, figure, policy_bars
from lakeml.report.results import BEST_RULE, Metric, Results, Variant, metrics
from lakeml.target.kernel import Kernel
from lakeml.target.links import Link, Network, emulated_network, receiver_address
from lakeml.target.parameters import ModuleParameters, parameter, statistic
from lakeml.ui.progress import note, step

__all__ = [
    "BEST_RULE",
    "PALETTE",
    "SIMULATED",
    "AbConfig",
    "AbResult",
    "Backend",
    "BpfPolicy",
    "Counters",
    "Estimate",
    "Guard",
    "HookSession",
    "Kernel",
    "Lead",
    "Link",
    "Metric",
    "ModuleParameters",
    "Network",
    "Outcome",
    "OutputMetric",
    "Page",
    "ProbeConfig",
    "Results",
    "Run",
    "Section",
    "SlotStatus",
    "TaskConfig",
    "Variant",
    "WorkloadConfig",
    "ab_test",
    "baselines",
    "best_rule",
    "bpf_policy",
    "check_ab_test",
    "check_bpf_policy",
    "compare",
    "draw_sweep",
    "emulated_network",
    "enforce",
    "figure",
    "fit",
    "hook_session",
    "importance",
    "keeping_history",
    "lead",
    "load_module",
    "main",
    "metrics",
    "note",
    "off_policy",
    "parameter",
    "policy_bars",
    "prepare_workload",
    "probe_and_tuning",
    "receiver_address",
    "reserve_slot",
    "score",
    "shadow",
    "source_of",
    "statistic",
    "step",
    "trace",
    "train",
]
