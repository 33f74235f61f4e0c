# A small guest balances too seldom to learn from. These make it balance more often and find
# more tasks hot, so they change the heuristic that is being learned.
name: sched
settings:
  /sys/kernel/debug/sched/verbose: "1" # shows the domains' files
  /sys/kernel/debug/sched/domains/cpu*/domain*/busy_factor: "1"
  /sys/kernel/debug/sched/migration_cost_ns: "20000000"
