# More threads than a guest has CPUs compress the kernel's BTF, which every target has.
name: zstd
seconds: 30
job: zstd -q -T6 -B512K -9 -c < /sys/kernel/btf/vmlinux
loops:
  - [sh, -c, "${...job}"]
