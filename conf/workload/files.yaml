# Reads of many sizes, from files that it makes, from pipes and from devices. The job prints its throughput.
name: files
seconds: 10
job: |
  set -e
  folder=$(mktemp -d); trap 'rm -r "$folder"' EXIT; trap exit TERM
  start_ns=$(date +%s%N) bytes=0
  for size in 3000 70000 900000; do
    head -c $size /dev/urandom > "$folder/$size"
    for block in 2048 16384 262144; do dd if="$folder/$size" bs=$block status=none | cksum; done
    bytes=$((bytes + 3 * size))
  done
  echo "throughput: $((bytes * 1000000 / ($(date +%s%N) - start_ns))) kB/s"
loops:
  - [sh, -c, "${...job}"]
