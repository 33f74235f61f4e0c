# Predict the slow reads of a block trace from 54 of the tracker's features.
defaults:
  - override /model@_global_.model: slow_reads

name: slow_reads
derive: lakeml.subsystems.blockio.reads.derive
options: {label: percentile, percentile: 90, device: null, max_reads: 100000}
label: slow
time: submit_ns
validation_share: 0.14
test_share: 0.3
features: [
  size_bytes, queue_length, finished1_queue_length, finished1_latency_ns, finished1_bytes_per_ms,
  finished2_queue_length, finished2_latency_ns, finished2_bytes_per_ms, finished3_queue_length,
  finished3_latency_ns, finished3_bytes_per_ms, writes_in_flight, write_pages_in_flight,
  oldest_write_age_ns, mean_write_age_ns, since_write_issue_ns, since_write_completion_ns,
  last_write_latency_ns, write_latency_fast_ns, write_latency_medium_ns, write_latency_slow_ns,
  write_load_short, write_load_medium, write_load_long, reads_in_flight, read_pages_in_flight,
  oldest_read_age_ns, mean_read_age_ns, since_read_issue_ns, since_read_completion_ns,
  last_read_latency_ns, read_latency_fast_ns, read_latency_medium_ns, read_latency_slow_ns,
  read_load_short, read_load_medium, read_load_long, pending_pages, is_sequential, read2_latency_ns,
  read3_latency_ns, read4_latency_ns, read2_pending_pages, read3_pending_pages, read4_pending_pages,
  same_4k_in_flight, same_16k_in_flight, same_256k_in_flight, crowding, burst_age_ns,
  burst_requests, burst_drained, completion_gap_fast_ns, completion_gap_slow_ns
]
