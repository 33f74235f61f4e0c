# @package _global_
# Python builds a graph by preferential attachment, and searches and ranks it in turns.
workload:
  name: graph
  seconds: 50
  command: |
    exec /usr/bin/python3 -IS -c '
    import random
    with open("/proc/self/comm", "w") as name: name.write("graph")
    random.seed(1)
    edges, ends = [[0]], [0]
    for node in range(1, 60000):
        edges.append(random.choices(ends, k=4)); ends += edges[-1] + [node]
    while True:
        rank = [0.15] * len(edges)
        for node in reversed(range(len(edges))):
            for other in edges[node]: rank[other] += 0.85 * rank[node] / 4
        for start in random.sample(range(len(edges)), 300):
            seen, queue = {start}, [start]
            for node in queue:
                queue += set(edges[node]) - seen; seen.update(edges[node])
    '

pages:
  process: graph
