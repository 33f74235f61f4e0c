quick: [seeds=1, tcp.training_links=48, tcp.test_links=12, tcp.connections=2]
