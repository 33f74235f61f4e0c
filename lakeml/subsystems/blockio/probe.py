"""`probe=blockio`: every request that a block driver completes, from the block tracepoints."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeml.collect.btf import Btf
from lakeml.collect.program import prelude, readers, sample_threshold
from lakeml.collect.recorder import Source
from lakeml.config import loading
from lakeml.config.schema import Config
from lakeml.subsystems.blockio.params import DiskConfig
from lakeml.subsystems.blockio.schema import SCHEMA
from lakeml.target.kernel import Kernel

_NUMBERS = ("submit_ns", "latency_ns", "offset_bytes", "size_bytes", "is_read", "failed")
_RECORD = np.dtype([*((name, np.int64) for name in _NUMBERS), ("device", "S32")])

_MEMBERS = [f"request.{name}" for name in ("cmd_flags", "__data_len", "__sector", "q")]
_MEMBERS += ["request_queue.disk", "gendisk.disk_name"]

_PROGRAM = """
struct record {{ s64 submit, latency, offset, size, is_read, failed; char device[32]; }};
BPF_HASH(in_flight, u64, struct record, 65536);

int on_issue(struct bpf_raw_tracepoint_args *ctx)
{{
    u64 rq = ctx->args[0];
    s64 op = request_cmd_flags(rq) & 0xff;    /* REQ_OP_MASK is a macro, so not in BTF */
    struct record record = {{}};

    record.size = request___data_len(rq);
    if ((op != {REQ_OP_READ} && op != {REQ_OP_WRITE}) || !record.size ||
        bpf_get_prandom_u32() > {threshold}U)
        return 0;
    count(ENTERED);
    record.offset = request___sector(rq) << 9;
    record.is_read = op == {REQ_OP_READ};
    bpf_probe_read_kernel_str(record.device, sizeof(record.device),
                              (void *)(request_queue_disk(request_q(rq)) + AT_gendisk_disk_name));
    record.submit = bpf_ktime_get_ns();
    in_flight.update(&rq, &record);
    return 0;
}}

/* A requeued request is issued again, and is timed from that issue. */
int on_requeue(struct bpf_raw_tracepoint_args *ctx)
{{
    u64 rq = ctx->args[0];

    if (!in_flight.delete(&rq))
        count(RECORDED);
    return 0;
}}

int on_complete(struct bpf_raw_tracepoint_args *ctx)
{{
    u64 rq = ctx->args[0];
    struct record *record = in_flight.lookup(&rq);

    if (!record)
        return 0;
    record->failed |= (u8)ctx->args[1] != 0;
    if ((u32)ctx->args[2] < request___data_len(rq))    /* a partial completion */
        return 0;
    record->latency = bpf_ktime_get_ns() - record->submit;
    if (records.ringbuf_output(record, sizeof(*record), BPF_RB_NO_WAKEUP))
        count(DROPPED);
    else
        count(RECORDED);
    in_flight.delete(&rq);
    return 0;
}}
"""


def source(kernel: Kernel, config: Config) -> Source:
    """Return the bcc program that times each request, and the decoder of its records."""
    probe = loading.need(config.probe, "probe")
    only = loading.section(config, "disk", DiskConfig).only

    def decode(records: bytes) -> pa.Table:
        raw = np.frombuffer(records, _RECORD)
        columns = {name: pa.array(raw[name]) for name in _NUMBERS}
        devices = pa.array(raw["device"].astype(str), pa.string())
        schema = SCHEMA.append(pa.field("failed", pa.bool_()))
        table = pa.table(columns | {"device": devices.dictionary_encode()})
        table = table.select(schema.names).cast(schema)
        return table.filter(pc.is_in(devices, pa.array(only))) if only else table

    btf = Btf(kernel.btf)
    body = readers(btf, *_MEMBERS) + _PROGRAM.format(
        **{name: btf.enumerators[name] for name in ("REQ_OP_READ", "REQ_OP_WRITE")},
        threshold=sample_threshold(probe.sample_rate),
    )
    points = [("tracepoint", f"block_rq_{e}", f"on_{e}") for e in ("complete", "requeue", "issue")]
    return Source("block requests", prelude(probe.buffer_mib) + body, points, decode)
