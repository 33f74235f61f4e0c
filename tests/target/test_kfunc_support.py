"""The structs that BPF programs share with the module, and what doctor says of the kfuncs."""

import subprocess

import pytest

from lakeml import LakemlError, lab
from lakeml.config.schema import ProbeConfig
from lakeml.kernel import abi, bpf_slot, kfuncs
from lakeml.kernel.build import KMOD, cache_name
from lakeml.kernel.status import Counters
from lakeml.system import packages
from lakeml.target.doctor import bpf_support


def test_python_packs_a_declaration_and_a_log_row_as_the_headers_do(tmp_path):
    source = """
        #include <stdio.h>
        #include "lakeml_abi.h"
        #include "lakeml.bpf.h"
        LAKEML_SLOT(pick, (a, b), .outcome = LAKEML_OUTCOME_REWARD, .lowest = -1, .highest = 2,
                    .health = "wait", .health_floor = 3, .max_cost = 4);
        LAKEML_HISTORY(past, "some-slot", pid, (c, d, e));
        _Static_assert(sizeof(struct pick_features) == 16 && sizeof(struct past_values) == 24, "");
        _Static_assert(LAKEML_OUTCOME_CLASS == 0 && LAKEML_OUTCOME_NUMBER == 1, "");
        struct lakeml_log_row row = { .ts_ns = 1, .kind = 2, .key = 3, .value = 4, .prediction = 5,
                                      .usual = 6, .action = 7, .exploration = 8, .actions = 9 };
        struct lakeml_extra_counters extra = { .decisions = { .mismatched = 1, .without_model = 2,
            .out_of_bounds = 3, .explored = 4, .rewarded = 5, .reward = -6 } };
        int main(void) {
            fwrite(&pick, sizeof(pick), 1, stdout);
            fwrite(&row, sizeof(row), 1, stdout);
            fwrite(&extra, sizeof(extra), 1, stdout);
        }
    """
    command = ["gcc", "-w", "-xc", f"-I{KMOD}/uapi", "-", "-o", tmp_path / "print"]
    subprocess.run(command, input=source, text=True, check=True)
    data, size = subprocess.check_output(tmp_path / "print"), bpf_slot.BPF_SLOT.size
    declaration = bpf_slot.Declaration("pick", "a, b", "wait", 3, -1, 2, "reward", 4)
    assert data[:size] == declaration.pack()
    assert abi.LOG_ROW.unpack_from(data, size) == tuple(range(1, 10))
    counted = Counters.unpack(bytes(abi.COUNTERS.size), data[size + abi.LOG_ROW.size :])
    names = "mismatched", "without_model", "out_of_bounds", "explored", "rewarded", "reward"
    assert [getattr(counted, name) for name in names] == [1, 2, 3, 4, 5, -6]


@pytest.fixture
def headers(tmp_path, monkeypatch):
    """A kernel's headers with all that module BTF needs, and pahole beside them."""
    for name in ("Makefile", "vmlinux", "tools/bpf/resolve_btfids/resolve_btfids", "pahole"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch(0o755)
    (tmp_path / ".config").write_text("#\nCONFIG_DEBUG_INFO_BTF_MODULES=y\n")
    monkeypatch.setattr(packages, "search_path", lambda: str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("lacking", "remedy"),
    [
        ("Makefile", "install the kernel's headers"),
        (".config", "CONFIG_DEBUG_INFO_BTF_MODULES=y"),
        ("vmlinux", "copy /sys/kernel/btf/vmlinux"),
        ("tools/bpf/resolve_btfids/resolve_btfids", "resolve_btfids"),
        ("pahole", "install pahole"),
    ],
)
def test_doctor_names_what_the_kfuncs_lack(headers, lacking, remedy):
    assert [finding.present for finding in bpf_support("6.12.1", headers)] == [True, False]
    (headers / lacking).unlink()
    finding, _ = bpf_support("6.12.1", headers)
    assert not (finding.present or finding.needed)
    assert remedy in finding.remedy and ";" not in finding.remedy


def test_the_modules_are_built_again_once_pahole_is_there(headers):
    with_pahole = cache_name("modules", KMOD, "6.12.1", headers)
    (headers / "pahole").unlink()
    assert cache_name("modules", KMOD, "6.12.1", headers) != with_pahole


def test_status_tells_only_of_the_calls_that_were_lost():
    (line,) = kfuncs.describe_lost_calls(dict(zip(kfuncs.LOST_CALLS, ["1200", "0"], strict=True)))
    assert line.startswith("1,200 calls of BPF programs got their fallback, as their slot did not")


def test_a_probe_without_history_cannot_keep_any():
    probe = ProbeConfig("plain", "vfs_read", {"bytes": "count"})
    with pytest.raises(LakemlError, match="keeps no history"), lab.keeping_history(None, probe):
        pass
