# One group of hackbench's threads, over and over. The job prints the time that its messages took.
name: hackbench
seconds: 30
loops:
  - [hackbench, --groups=1, --fds=10, --threads, --loops=1000]
job: hackbench --groups=1 --fds=10 --threads --loops=100
