# What will this connection's next round-trip time be?
name: tcp_rtt
points:
  ack:
    function: cubictcp_acked # TCP passes each ACK's RTT sample to CUBIC, its default congestion control.
    filter: sample.rtt_us > 0 # An ACK that gives no sample has -1.
    fields:
      _tcp: cast(sk, "tcp_sock")
      socket: id(sk)
      rtt_us: sample.rtt_us
      smoothed_us: _tcp.srtt_us >> 3
      window: _tcp.snd_cwnd # The congestion window, in packets.
      unacked: _tcp.packets_out
      acked: sample.pkts_acked
  close:
    tracepoint: tcp:tcp_destroy_sock
    fields:
      socket: id(sk)
    ends: [socket] # The next socket at this address starts without a history.
history:
  earlier_us: socket.recent(rtt_us, 2) # The two samples before this one.
  lowest_us: socket.min(rtt_us)
  mean_us: socket.mean(rtt_us)
  gap_ns: socket.since()
  acks_per_s: socket.rate()
label: socket.next(rtt_us)
