/* SPDX-License-Identifier: GPL-2.0 */
/* The reward of a connection, from what its own socket has measured. */
#ifndef REWARD_BPF_H
#define REWARD_BPF_H

/* Return 1000 times the binary logarithm of a number from 1 to 2^32. */
static __s64 milli_log2(__u64 number)
{
	__u64 whole = 0, fraction = 0, mantissa;

	for (int shift = 16; shift; shift /= 2)
		if (number >> (whole + shift))
			whole += shift;
	/* Squaring the mantissa, which has 30 binary places, doubles its logarithm and so yields one bit. */
	mantissa = number << 30 >> whole;
	for (int place = 0; place < 12; place++) {
		__u64 square = mantissa * mantissa >> 30, bit = square >> 31;

		fraction = 2 * fraction + bit;
		mantissa = square >> bit;
	}
	return 1000 * whole + (1000 * fraction >> 12);
}

/*
 * Return, in thousandths:
 *
 *	log2(goodput in kbit/s) - 0.5 * log2(mean RTT / minimum RTT) - 5 * retransmitted share
 *
 * With logarithms, a gain of 10% counts the same on a slow link as on a fast one.
 */
static __s64 reward(__u64 goodput_kbit, __u64 mean_rtt_us, __u64 min_rtt_us, __s64 retransmitted_permille)
{
	__u64 delay = milli_log2(mean_rtt_us > min_rtt_us ? mean_rtt_us : min_rtt_us) - milli_log2(min_rtt_us);

	return milli_log2(goodput_kbit ?: 1) - delay / 2 - 5 * retransmitted_permille;
}

#endif
