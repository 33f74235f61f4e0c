after: mllb
always: ["ab.model={out}/mllb/model.safetensors", workload=hackbench]
quick: [ab.rounds=2, ab.seconds=1]
claims:
  - paper: MLLB
    says: Its model adds 1.9 µs to a call.
    ours: ns added to a call, in shadow
    figure: { policy: shadow, metric: cost_total }
    at_most: 1900
    needs: clock
