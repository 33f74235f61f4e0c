# What will this connection's next round-trip time be?
name: tcp_rtt
points:
  segment:
    tracepoint: tcp:tcp_probe
    fields:
      _tcp: cast(sk, "tcp_sock")
      socket: id(sk)
      rtt_us: _tcp.rack.rtt_us
      smoothed_us: _tcp.srtt_us >> 3
      window: _tcp.snd_cwnd
  close:
    tracepoint: tcp:tcp_destroy_sock
    fields:
      socket: id(sk)
    ends: [socket]
history:
  earlier_us: socket.recent(rtt_us, 2)
  lowest_us: socket.min(rtt_us)
  mean_us: socket.mean(rtt_us)
  gap_ns: socket.since()
label: socket.next(rtt_us)
