quick: [seeds=1, tcp.training_links=60, tcp.test_links=12, tcp.connections=2]
