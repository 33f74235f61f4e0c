"""TCP. Its probe is conf/probe/tcp_rtt.yaml, and its traffic runs between network namespaces."""
