# Makes the scheduler balance more often, and count more tasks as cache-hot.
# A small guest balances too seldom to learn from. This changes the heuristic that is learned.
name: sched
settings:
  /sys/kernel/debug/sched/verbose: "1" # shows the domains' files
  /sys/kernel/debug/sched/domains/cpu*/domain*/busy_factor: "1"
  /sys/kernel/debug/sched/migration_cost_ns: "20000000"
