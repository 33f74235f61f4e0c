# Two sieves count primes, with more threads between them than a guest has CPUs.
name: primesieve
seconds: 30
job: primesieve -q 2e8 --threads=3 & primesieve -q 1e8 --threads=3 && wait $!
loops:
  - [primesieve, -q, "2e8", --threads=3]
  - [primesieve, -q, "1e8", --threads=3]
