name: stress-ng
seconds: 30
loops:
  - [stress-ng, --cpu=5, --cpu-method=loop, --switch=2, --temp-path=/tmp]
