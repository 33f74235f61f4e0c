// SPDX-License-Identifier: GPL-2.0
/* Lets a model choose the congestion control of each outgoing connection, and reports how that went. */
#include "vmlinux.h"
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>
#include "lakeml.bpf.h"
#include "reward.bpf.h"

#define AF_INET		2
#define TCP_CONGESTION	13
/* Only connections to this port of 198.19.0.0/16 are touched: those of the experiment. */
#define PEER_NETWORK	(198 << 8 | 19)
#define PEER_PORT	5001

/* The fallback is a rule with one threshold. With the same action on both sides it is a fixed algorithm. */
#ifndef RULE_FEATURE
#define RULE_FEATURE	0
#define RULE_THRESHOLD	0
#define RULE_BELOW	0
#define RULE_ABOVE	0
#endif

#define ACTIONS 5
static const char algorithms[ACTIONS][16] = { "cubic", "bbr", "vegas", "westwood", "reno" };

/* `peer` only tells which rows of the log belong together. No policy gets it as an input. */
LAKEML_SLOT(tcp_congestion,
	    (handshake_rtt_us, earlier_connections, min_rtt_us, peak_rate_kbit, bdp_packets, peak_queue_us,
	     peak_queue_percent, least_loss_permille, last_loss_permille, last_goodput_kbit, peer),
	    .outcome = LAKEML_OUTCOME_REWARD, .highest = ACTIONS - 1, .effects_last = 1,
	    .health = "queueing delay in us", .health_floor = 100000);

struct connection {
	__u64 began_us, sampled_us;
	__u64 rtt_area;		/* the smoothed RTT, integrated over time */
	__u64 peak_rate_kbit, peak_rtt_us;
};

struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct connection);
} connections SEC(".maps");

/* What the earlier connections to each address have shown. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 65536);
	__type(key, __u32);
	__type(value, struct tcp_congestion_features);
} peers SEC(".maps");

/* The connections whose algorithm the kernel has refused, for example because its module is not loaded. */
__u64 refused;

#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))

static void choose_algorithm(struct bpf_sock_ops *ops, struct connection *connection)
{
	__u32 address = ops->remote_ip4;
	struct tcp_congestion_features features = {}, *known = bpf_map_lookup_elem(&peers, &address);
	__u64 fallback, action;

	if (known)
		features = *known;
	features.peer = bpf_ntohl(address) >> 8 & 0xff;
	features.handshake_rtt_us = ops->srtt_us >> 3;
	fallback = ((__s64 *)&features)[RULE_FEATURE] <= RULE_THRESHOLD ? RULE_BELOW : RULE_ABOVE;

	action = lakeml_decide(&tcp_congestion, bpf_get_socket_cookie(ops), &features, fallback);
	if (action >= ACTIONS ||
	    bpf_setsockopt(ops, IPPROTO_TCP, TCP_CONGESTION, (void *)algorithms[action], sizeof(algorithms[0])))
		__sync_fetch_and_add(&refused, 1);

	connection->began_us = connection->sampled_us = bpf_ktime_get_ns() / 1000;
	bpf_sock_ops_cb_flags_set(ops, BPF_SOCK_OPS_RTT_CB_FLAG | BPF_SOCK_OPS_STATE_CB_FLAG);
}

/* The kernel calls for this about once in each round trip. */
static void sample(struct bpf_sock_ops *ops, struct connection *connection)
{
	__u64 now_us = bpf_ktime_get_ns() / 1000, rtt_us = ops->srtt_us >> 3, min_rtt_us = ops->rtt_min;
	__u64 interval_us = ops->rate_interval_us;
	__u64 rate_kbit = interval_us ? 8000ULL * ops->rate_delivered * ops->mss_cache / interval_us : 0;

	connection->rtt_area += rtt_us * (now_us - connection->sampled_us);
	connection->sampled_us = now_us;
	connection->peak_rate_kbit = max(connection->peak_rate_kbit, rate_kbit);
	connection->peak_rtt_us = max(connection->peak_rtt_us, rtt_us);
	lakeml_health(&tcp_congestion, rtt_us - min(rtt_us, min_rtt_us));
}

static void remember(__u32 address, const struct connection *connection, __s64 min_rtt_us, __s64 goodput_kbit,
		     __s64 loss_permille)
{
	struct tcp_congestion_features peer = { .min_rtt_us = min_rtt_us, .least_loss_permille = loss_permille };
	struct tcp_congestion_features *known = bpf_map_lookup_elem(&peers, &address);

	if (known)
		peer = *known;
	peer.earlier_connections++;
	peer.min_rtt_us = min(peer.min_rtt_us, min_rtt_us);
	peer.peak_rate_kbit = max(peer.peak_rate_kbit, (__s64)connection->peak_rate_kbit);
	peer.bdp_packets = (__u64)peer.peak_rate_kbit * peer.min_rtt_us / (8000 * 1500);
	peer.peak_queue_us = max(peer.peak_queue_us, (__s64)connection->peak_rtt_us - peer.min_rtt_us);
	peer.peak_queue_percent = 100 * (__u64)peer.peak_queue_us / (__u64)peer.min_rtt_us;
	peer.least_loss_permille = min(peer.least_loss_permille, loss_permille);
	peer.last_loss_permille = loss_permille;
	peer.last_goodput_kbit = goodput_kbit;
	bpf_map_update_elem(&peers, &address, &peer, BPF_ANY);
}

static void finish(struct bpf_sock_ops *ops, const struct connection *connection)
{
	__u64 duration_us = connection->sampled_us - connection->began_us + 1;
	__u64 goodput_kbit = 8000 * ops->bytes_acked / duration_us, min_rtt_us = ops->rtt_min ?: 1;
	__u64 loss_permille = 1000ULL * ops->total_retrans / (ops->data_segs_out ?: 1);

	lakeml_outcome(&tcp_congestion, bpf_get_socket_cookie(ops),
		       reward(goodput_kbit, connection->rtt_area / duration_us, min_rtt_us, loss_permille));
	remember(ops->remote_ip4, connection, min_rtt_us, goodput_kbit, loss_permille);
}

SEC("sockops")
int on_tcp_event(struct bpf_sock_ops *ops)
{
	__u32 event = ops->op;
	__u64 create = event == BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB ? BPF_SK_STORAGE_GET_F_CREATE : 0;
	struct connection *connection;
	struct bpf_sock *sk = ops->sk;

	if (!sk || ops->family != AF_INET || bpf_ntohl(ops->remote_ip4) >> 16 != PEER_NETWORK ||
	    bpf_ntohl(ops->remote_port) != PEER_PORT)
		return 1;
	connection = bpf_sk_storage_get(&connections, sk, NULL, create);
	if (!connection)
		return 1;

	if (event == BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB) {
		choose_algorithm(ops, connection);
	} else if (event == BPF_SOCK_OPS_RTT_CB) {
		sample(ops, connection);
	} else if (event == BPF_SOCK_OPS_STATE_CB && ops->args[1] == BPF_TCP_CLOSE) {
		sample(ops, connection);
		finish(ops, connection);
	}
	return 1;
}

char LICENSE[] SEC("license") = "GPL";
