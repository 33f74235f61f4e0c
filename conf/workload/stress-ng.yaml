# CPU hogs and context switchers.
name: stress-ng
seconds: 30
loops:
  - [stress-ng, --cpu=5, --cpu-method=loop, --switch=2, --temp-path=/tmp]
job: stress-ng --cpu=5 --cpu-method=loop --cpu-ops=2000 --switch=2 --switch-ops=10000 --temp-path=/tmp
