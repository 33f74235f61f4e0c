quick: [seeds=1, "tiers.learned_sweep=[]", "tiers.fast_sweep=[]"]
claims:
  - paper: Kleio
    says: LSTMs for a few pages close 80% of the gap in run time from history to an oracle.
    ours: the share closed, on epochs that they never saw
    figure: { policy: kleio, metric: time_gap_closed }
    at_least: 0.8
  - paper: Kleio
    says: The same, on the paper's terms.
    ours: the share closed on the training epochs, with free inference, and moves at any cost
    figure: { policy: kleio-paper, metric: time_gap_closed }
    at_least: 0.8
scoreboard:
  - decision: Which pages to keep in fast memory
    metric: run_time
    default: first-touch
