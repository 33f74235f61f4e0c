# Tasks that spin and sleep in turns of a millisecond, among hackbench's short-lived ones.
name: spin-sleep
seconds: 40
loops:
  - [stress-ng, --cpu=8, --cpu-method=loop, --cpu-load=50, --cpu-load-slice=1, --temp-path=/tmp]
  - [hackbench, --groups=1, --fds=10, --threads]
job: >-
  stress-ng --cpu=8 --cpu-method=loop --cpu-load=50 --cpu-load-slice=1 --cpu-ops=2000 --temp-path=/tmp &
  hackbench --groups=1 --fds=10 --threads && wait $!
