"""TCP: the probe `tcp_rtt` and the experiment `tcp`, whose traffic runs between namespaces."""
