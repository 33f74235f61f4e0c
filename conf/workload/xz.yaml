# @package _global_
# One xz compresses the kernel's BTF and the C headers.
workload:
  name: xz
  seconds: 50
  command: while :; do cat /sys/kernel/btf/vmlinux; tar -c /usr/include; done | xz -2 -T1

pages:
  process: xz
