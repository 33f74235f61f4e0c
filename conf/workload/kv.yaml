# @package _global_
# RocksDB fills a memtable, and then reads and updates it with a skew.
workload:
  name: kv
  seconds: 50
  command: |
    folder=$(mktemp -d); trap 'rm -r "$folder"' EXIT; trap exit TERM
    db_bench --db="$folder" --benchmarks=fillrandom,mixgraph --num=30000 --reads=1000000000 \
      --value_size=400 --disable_wal=1 --seed=1 --key_dist_a=0.002312 --key_dist_b=0.3467 \
      --keyrange_num=30 --keyrange_dist_a=14.18 --keyrange_dist_b=-2.917 --keyrange_dist_c=0.0164 \
      --keyrange_dist_d=-0.08082 --mix_get_ratio=0.85 --mix_put_ratio=0.14 --mix_seek_ratio=0.01 \
      --benchmark_read_rate_limit=1000 --write_buffer_size=268435456 &
    wait $!

pages:
  process: db_bench
