/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/*
 * The ABI between user space and lakeml.ko. Everything is little-endian.
 * Reserved fields must be zero. docs/reference/abi.md explains the calls.
 */
#ifndef _UAPI_LAKEML_ABI_H
#define _UAPI_LAKEML_ABI_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define LAKEML_ABI_VERSION	1

/* Lengths include the terminating NUL. */
#define LAKEML_SLOT_LEN		32
#define LAKEML_ID_LEN		24
#define LAKEML_NAME_LEN		64
#define LAKEML_ERROR_LEN	192

/*
 * A model image: the header, one struct lakeml_input per input, then the
 * layers, and in format 2 a struct lakeml_fallback. Every structure and array
 * starts on a multiple of 8 bytes.
 */
#define LAKEML_IMAGE_MAGIC	0x4c4d4b4c	/* "LKML" */
#define LAKEML_IMAGE_FORMAT	2
#define LAKEML_MAX_IMAGE	(16 << 20)
#define LAKEML_MAX_COST		(1 << 26)
#define LAKEML_MAX_WIDTH	4096
#define LAKEML_MAX_LAYERS	16
#define LAKEML_MAX_DECIMALS	18
#define LAKEML_MAX_LEVEL	32767

enum lakeml_head {
	LAKEML_HEAD_BINARY,	/* 1 if the only score is positive */
	LAKEML_HEAD_MULTICLASS,	/* the index of the first highest score */
	LAKEML_HEAD_REGRESSION,	/* the only score */
};

struct lakeml_image {
	__u32 magic;
	__u32 abi;		/* the image's format: 2 with a fallback, and 1 without */
	__u32 size;
	__u16 inputs;
	__u8 layers;
	__u8 head;
	char id[LAKEML_ID_LEN];	/* shown by status; means nothing to the kernel */
};

/*
 * An input x counts units of 10^-decimals. The first layer sees the level
 * ((clamp(x, low, high) - low >> drop) * multiplier) / 2^shift, rounded.
 * With log set, x is first replaced by sign(x) * log2(1 + |x|), in 2^-16ths.
 * low and high are the calibrated range. Trees only report rows outside it, and
 * have none if all their inputs' are 0.
 */
struct lakeml_input {
	char name[LAKEML_NAME_LEN];
	__s64 low;
	__s64 high;
	__u32 multiplier;
	__u8 drop;
	__u8 shift;
	__u8 decimals;
	__u8 log;
};

/*
 * May come between the inputs and the first layer, and is followed by one struct lakeml_fill per
 * input. Without it, no input takes LAKEML_MISSING, and a hook skips the calls that have one.
 */
#define LAKEML_FILLS_MAGIC	0x49464b4c	/* "LKFI" */

struct lakeml_fills {
	__u32 magic;
	__u32 reserved;
};

/*
 * If is_taken is 1, the model sees value in place of a missing input. In a network that is within
 * the calibrated range, and LAKEML_MISSING is not. In a forest it is LAKEML_MISSING itself.
 */
struct lakeml_fill {
	__s64 value;
	__u32 is_taken;
	__u32 reserved;
};

enum lakeml_layer_kind {
	LAKEML_LAYER_DENSE,
	LAKEML_LAYER_LSTM,
	LAKEML_LAYER_FOREST,
	LAKEML_LAYER_GRAPH,
};

enum lakeml_activation {
	LAKEML_ACT_SCORE,	/* sum * scale; the last layer, and only it */
	LAKEML_ACT_RELU,	/* clamp(sum >> scale, 0, top) */
	LAKEML_ACT_CURVE,	/* see below */
};

/*
 * A curve has a knot at every 256th value of a signed 16-bit z, with straight
 * lines between. With sat() saturating to 16 bits, a sum gives
 * z = sat(sat(sum >> (scale >> 16)) * (scale & 0xffff) >> 4).
 */
#define LAKEML_KNOTS		257

/*
 * A dense layer is followed by its weights [outputs][inputs], weight_bytes
 * each, then __s32 bias[outputs], __s32 scale[outputs], and for a curve its
 * __u16 knots.
 */
struct lakeml_layer {
	__u8 kind;
	__u8 activation;
	__u8 weight_bytes;
	__u8 reserved;
	__u16 inputs;
	__u16 outputs;
	__u32 top;		/* the highest level that the layer passes on */
	__u32 size;		/* this header and its arrays */
};

/*
 * Follows an LSTM layer's header, and is followed by a dense layer that maps one
 * step's inputs and the hidden state to the gates i, f, g and o. That layer's
 * curve is the sigmoid from -10 to 10, up to LAKEML_MAX_LEVEL. Hidden states
 * from -1 to 1 are levels from 0 to top; the layer passes on all, or the last.
 */
struct lakeml_lstm {
	__u32 steps;
	__u32 hidden;
};

/*
 * A graph is a network that is no plain chain. It is a model's only layer, and its header is followed
 * by its operators. A row's values are numbered: the inputs' levels, then each operator's outputs.
 */
#define LAKEML_MAX_OPERATORS	128
#define LAKEML_MAX_VALUES	(1 << 17)

/* What an operator does to each of its windows, and what follows its sources. */
enum lakeml_operator_kind {
	LAKEML_OPERATOR_DENSE,		/* a dense layer */
	LAKEML_OPERATOR_LSTM,		/* the gates, as in struct lakeml_lstm; a window is a step */
	LAKEML_OPERATOR_GRU,		/* see LAKEML_GRU_ZERO */
	LAKEML_OPERATOR_NORM,		/* struct lakeml_norm[width], and for a curve its knots */
	LAKEML_OPERATOR_MAX,		/* nothing */
	LAKEML_OPERATOR_MEAN,		/* nothing; it rounds to the nearest level */
	LAKEML_OPERATOR_EMBEDDING,	/* __s64 key[parameter], ascending, and __u16 level[rows][channels] */
};

/* The activation of a dense layer or a norm in the fallback. The last three are curves of levels. */
enum lakeml_function {
	LAKEML_FUNCTION_NONE,
	LAKEML_FUNCTION_RELU,
	LAKEML_FUNCTION_SIGMOID,
	LAKEML_FUNCTION_TANH,
	LAKEML_FUNCTION_LEAKY,		/* x, times the first coefficient if it is negative */
	LAKEML_FUNCTION_GATED,		/* x * sigmoid(x * polynomial(x * x)): SiLU and GELU */
};

#define LAKEML_COEFFICIENTS	7

#define LAKEML_LAST_STEP	1	/* an LSTM or a GRU passes on only its last state */
#define LAKEML_RESET_AFTER	2	/* a GRU's reset gate acts after the weights, as in PyTorch */
#define LAKEML_OTHER_ROW	4	/* an embedding has one more row, for every value that is no key */

/*
 * Followed by __s32 source[windows][width], the numbers of the earlier values that it reads. A negative
 * source is padding: the level ~source, and 0 in the fallback. An embedding has a width of 1, and reads
 * inputs as they come. If one has no row, the decision is LAKEML_MISSING and the scores are 0.
 * The last operator is a dense layer with one window, and gives the scores.
 */
struct lakeml_operator {
	__u8 kind;
	__u8 function;
	__u16 flags;
	__u16 input_top;	/* no source has a higher level */
	__u16 top;
	__u32 windows;
	__u32 width;
	__u32 channels;		/* outputs of each window */
	__u32 size;		/* this header and all that follows it */
	__u64 parameter;	/* a GRU's gain, a norm's epsilon, or an embedding's number of keys */
};

/*
 * A GRU has two dense layers, which read a step's inputs and the state, as an LSTM's does. The first
 * gives the gates r and z. The second is a ReLU layer up to LAKEML_MAX_LEVEL, in which this level stands
 * for 0. It reads r times the state and gives the candidate's sum a, or with LAKEML_RESET_AFTER, reads
 * the state and gives all a and then all b, for the sum a + r * b. That times gain / 2^16 is the curve's z.
 */
#define LAKEML_GRU_ZERO		16384

/*
 * A norm standardizes the values (level * gain + offset * 2^15) >> 23 of a window to y, in 2^-14ths.
 * Then (y * scale + bias * 2^16) >> 24 is clamped to a level, or is the z of a curve.
 */
struct lakeml_norm {
	__s32 gain;
	__s32 offset;
	__s32 scale;
	__s32 bias;
};

/*
 * Follows the header of a forest, which is a model's only layer and reads the
 * inputs as they come. Then: __s64 base[outputs], __u32 root[trees], the
 * branches, __s32 value[branches][width], and __u64 sets[set_words]. Tree t adds the
 * values of the leaf that it reaches to the scores from t * width % outputs on.
 */
struct lakeml_forest {
	__u32 trees;
	__u32 branches;
	__u32 width;
	__u32 set_words;
};

/* The parts of a branch's input. */
#define LAKEML_BRANCH_INDEX		0x0fff
#define LAKEML_BRANCH_CATEGORICAL	0x4000
#define LAKEML_BRANCH_MISSING_RIGHT	0x8000

/*
 * Goes to left, or to left + 1 if the input is above threshold. A categorical branch goes
 * there if the input is in a bit set instead: the low half of its threshold is the set's
 * first word in sets, and the high half its number of words, which is at least 1.
 * LAKEML_MISSING goes left unless a flag says otherwise. Branches may share their children.
 * A leaf leads to itself, and has the highest threshold and no flags.
 */
struct lakeml_branch {
	__s64 threshold;
	__u32 left;
	__u16 input;
	__u16 height;		/* 0 in a leaf; else above that of both children */
};

/* mantissa * 2^exponent. The mantissa has 31 significant bits, or is 0 with LAKEML_ZERO_EXPONENT. */
struct lakeml_number {
	__s32 mantissa;
	__s32 exponent;
};

#define LAKEML_MAX_EXPONENT	4096
#define LAKEML_ZERO_EXPONENT	(-16384)

/*
 * The fallback is the float network that the layers were made from. It answers
 * the rows outside the calibrated range, and the close calls: those whose score
 * is nearer than margin to 0, or whose two highest scores are to each other.
 * It is followed by one struct lakeml_scaling per input, and then for each layer,
 * or its gates, by struct lakeml_number [outputs][inputs + 1]: weights, then bias.
 * A graph has instead a number to add to each scaled input, and then for each operator:
 *	dense		its weights, and the function's coefficients, the highest power last
 *	LSTM, GRU	the weights of its dense layers
 *	norm		1 / width for each value, a weight and a bias for each, epsilon, and the coefficients
 *	mean		1 / width for each value
 *	embedding	its rows
 */
struct lakeml_fallback {
	__s64 margin;				/* or LAKEML_EVERY_ROW */
	struct lakeml_number score_gain;	/* from its scores to the last layer's units */
	__u32 tanh_layers;			/* a bit for each layer whose curve is not the sigmoid */
	__u32 reserved;
};

#define LAKEML_EVERY_ROW	0x7fffffffffffffffLL

/*
 * The fallback's first layer sees (x - origin) * gain, where a logarithm counts
 * 2^-32nds. The gain is 0 if the network ignores the input.
 */
struct lakeml_scaling {
	__s64 origin;
	struct lakeml_number gain;
};

/*
 * May follow the image of a regression, and is not counted in its size. It lets a hook score the model:
 * score * multiplier / 2^shift is the prediction in thousandths of the label's unit, or with is_logarithm,
 * its logarithm to base 2 in 2^-32nds.
 */
#define LAKEML_OUTPUT_MAGIC	0x554f4b4c	/* "LKOU" */

struct lakeml_output {
	__u32 magic;
	__u16 shift;
	__u16 is_logarithm;
	__s64 multiplier;
};

/* The ways to run a model. All give the same bits. */
enum lakeml_path {
	LAKEML_PATH_BEST,
	LAKEML_PATH_SCALAR,
	LAKEML_PATH_AVX2,
	LAKEML_PATH_AVX512,
	LAKEML_PATH_VNNI,
};

enum lakeml_subject {
	LAKEML_SUBJECT_CLOCK,	/* nothing, so the cost of reading the clock */
	LAKEML_SUBJECT_ENGINE,	/* a model image */
	LAKEML_SUBJECT_INT64,	/* dense loops over 64-bit integers */
	LAKEML_SUBJECT_PEAK,	/* LAKEML_PEAK_COST multiply-adds on registers */
	LAKEML_SUBJECT_DECISION,	/* a model image, on inputs that are read from memory as a hook's fields are */
};

#define LAKEML_PEAK_COST	(3 << 19)

/*
 * A timing job, followed by its rows and then its model. The answer is the
 * nanoseconds of each sample, then a place for the decision on each row, which a
 * job without samples fills in. All are 64 bits wide.
 */
struct lakeml_timing {
	__u32 subject;
	__u32 path;
	__u32 rows;
	__u32 inputs;
	__u32 batch;		/* rows a call */
	__u32 calls;		/* calls a sample */
	__u32 samples;
	__u32 evict_kib;	/* memory to walk before each sample */
};

/*
 * One layer of LAKEML_SUBJECT_INT64's model, followed by __s64 weights
 * [outputs][inputs], __s64 bias[outputs] and __u16 knots[LAKEML_KNOTS].
 */
struct lakeml_wide {
	__u16 inputs;
	__u16 outputs;
	__u16 activation;
	__u16 shift;
};

/*
 * A field table: the header, the nodes, then the fields. Nodes run in order and
 * refer only to earlier ones; those below entry_nodes run when the hooked
 * function is entered, the others when it returns.
 */
#define LAKEML_TABLE_MAGIC	0x54464b4c	/* "LKFT" */
#define LAKEML_MAX_NODES	480
#define LAKEML_MAX_FIELDS	128
#define LAKEML_MAX_ARGS		6
#define LAKEML_MISSING		(-0x7fffffffffffffffLL - 1)

enum lakeml_op {
	LAKEML_OP_CONST,	/* imm */
	LAKEML_OP_ARG,		/* the argument numbered imm */
	LAKEML_OP_RET,
	LAKEML_OP_NOW,		/* CLOCK_MONOTONIC, in ns */
	LAKEML_OP_LOAD,		/* size bytes at a + imm, zero-extended */
	LAKEML_OP_UBITS,	/* size bits of a, from bit imm */
	LAKEML_OP_SBITS,	/* the same, sign-extended */
	LAKEML_OP_ADD,
	LAKEML_OP_SUB,
	LAKEML_OP_MUL,
	LAKEML_OP_DIV,
	LAKEML_OP_MOD,
	LAKEML_OP_AND,
	LAKEML_OP_OR,
	LAKEML_OP_XOR,
	LAKEML_OP_SHL,
	LAKEML_OP_SHR,
	LAKEML_OP_EQ,
	LAKEML_OP_LT,
	LAKEML_OP_SELECT,	/* a ? b : c */
	LAKEML_OP_MIN,
	LAKEML_OP_MAX,
	LAKEML_OP_HASH,		/* 63 bits that depend on all bits of a and b */
	LAKEML_OP_DEFAULT,	/* a, or b if a is missing */
	LAKEML_OP_LOG2,		/* of a, rounded down; 0 for 0, and missing below */
	LAKEML_OP_CURRENT,	/* the address of the running task */
	LAKEML_OP_CPU,
	LAKEML_OP_COUNTER,	/* the performance counter numbered imm; only in an event table */
};

struct lakeml_table {
	__u32 magic;
	__u16 nodes;
	__u16 entry_nodes;
	__u16 fields;
	__u16 label;		/* the node that a decision is compared with */
	__u16 scored;		/* the node that is non-zero for calls to score */
	__u16 watch_only;	/* 1 if the label is not the decision that the hook can override */
	char function[LAKEML_NAME_LEN];
};

struct lakeml_node {
	__u8 op;
	__u8 size;
	__u16 a, b, c;
	__s64 imm;
};

struct lakeml_field {
	char name[LAKEML_NAME_LEN];
	__u16 node;
	__u8 decimals;
	__u8 reserved[5];
};

enum lakeml_mode {
	LAKEML_MODE_OFF,
	LAKEML_MODE_SHADOW,
	LAKEML_MODE_ENFORCE,
};

/* Added to the mode in LAKEML_IOC_MODE, this turns the default guard off until the mode is set again. */
#define LAKEML_NO_DEFAULT_GUARD	0x100

/* Added to the rows in LAKEML_IOC_CAPTURE, this also captures each event of an event table, as generation 0. */
#define LAKEML_CAPTURE_EVENTS	0x80000000

/* The hooks that user space may make, on functions of its choice. */
#define LAKEML_MAX_HOOKS	32

/* As the argument of LAKEML_IOC_HOOK, this says that the input is a struct lakeml_bpf_slot. */
#define LAKEML_HOOK_OF_BPF	1

#define LAKEML_MAX_ACTIONS	64

enum lakeml_log_kind {
	LAKEML_LOG_DECISION,	/* value is the fallback: what the hook does without a model */
	LAKEML_LOG_OUTCOME,	/* value is the label or the reward of the key's latest decision */
	LAKEML_LOG_HEALTH,	/* value is the running sum of the health metric, and key the count of its samples */
	LAKEML_LOG_END,		/* the last row of a buffer; value counts the rows that did not fit */
};

/*
 * A row of a slot's log. The members from prediction on are those of a decision. While the slot explores,
 * it takes one of its actions at random with that probability, and otherwise the usual one.
 */
struct lakeml_log_row {
	__u64 ts_ns;
	__u64 kind;
	__u64 key;
	__s64 value;
	__s64 prediction;	/* LAKEML_MISSING if the model gave none that could be used */
	__s64 usual;
	__s64 action;
	__u32 exploration;	/* in millionths */
	__u32 actions;		/* 0 unless the slot explores */
	__s64 features[];
};

/* What a guard watches: means over a window. */
enum lakeml_figure {
	LAKEML_FIGURE_DISAGREEMENT,	/* millionths of the decisions that are not the kernel's */
	LAKEML_FIGURE_INFERENCE,	/* ns a decision */
	LAKEML_FIGURE_HEALTH,		/* the subsystem's own: ns, or a ratio in millionths */
};

#define LAKEML_FIGURES		3
#define LAKEML_NO_FIGURE	(~0ULL)	/* no limit, or not measured yet */

struct lakeml_limits {
	__u32 window_ms;
	__u32 min_calls;	/* a window with fewer decisions is joined to the next */
	__u64 limit[LAKEML_FIGURES];
};

struct lakeml_guard {
	struct lakeml_limits limits;
	__u64 figure[LAKEML_FIGURES];	/* of the last window */
};

#define LAKEML_RATIO_ONE	1000000ULL

/* The guard that a hook has by default. The figures are of its health. */
struct lakeml_default_guard {
	__u64 baseline;		/* while the kernel's heuristic decided */
	__u64 limit;
	__u64 figure;		/* of the last window */
	__u64 checks;		/* how often it has let the heuristic decide, to renew the baseline */
	__u64 is_checking;
};

/* How many of a model's rows had this feature outside the range that the model was calibrated on. */
struct lakeml_range_count {
	char name[LAKEML_NAME_LEN];
	__u64 rows;
};

/* In place of a figure: the hook's own safety check failed, and LAKEML_A_REFUSAL says how. */
#define LAKEML_TRIP_FAULT	255

/* Why a guard returned a hook to shadow. */
struct lakeml_trip {
	__u64 figure;
	__u64 value;
	__u64 limit;
	__u64 time;		/* seconds since 1970 */
};

/* What a stopwatch saw. Bucket b starts at b ns below 16, and else at (8 + b % 8) << (b / 8 - 1). */
#define LAKEML_BUCKETS		320

struct lakeml_durations {
	__u64 total_ns;
	__u64 skipped;		/* calls that the kernel did not report */
	__u64 bucket[LAKEML_BUCKETS];
};

/* A feature registry's limits: keys, a value's bytes, its entries, and a vector's and a ring's bytes. */
#define LAKEML_MAX_KEYS		1024
#define LAKEML_MAX_VALUE	256
#define LAKEML_MAX_ENTRIES	256
#define LAKEML_MAX_VECTOR	(256 << 10)
#define LAKEML_MAX_RING		(1 << 30)

/* Followed by one struct lakeml_key for each feature. */
struct lakeml_registry_info {
	char name[LAKEML_SLOT_LEN];
	char sys[LAKEML_SLOT_LEN];
	__u32 features;
	__u32 window;
	__u64 vector_size;
	__u64 committed;
	__u64 held;
	__u64 lost;		/* written over before they were truncated, or refused */
};

struct lakeml_key {
	char name[LAKEML_NAME_LEN];
	__u16 size;
	__u8 decimals;
	__u8 reserved;
	__u32 entries;
};

/* Each feature's entries follow, the latest first, and each is padded to whole words. */
struct lakeml_vector {
	__u64 sequence;
	__u64 ts_begin;
	__u64 ts_end;
	__u64 words[];
};

/* The argument of every ioctl on /dev/lakeml. A failed call fills in error. */
struct lakeml_request {
	__u32 abi;
	__u32 arg;
	char slot[LAKEML_SLOT_LEN];
	__u64 in;
	__u64 in_size;
	__u64 out;
	__u64 out_size;
	__u64 table;
	__u64 table_size;
	__u64 result;
	char error[LAKEML_ERROR_LEN];
};

#define LAKEML_MAX_TRANSFER	(64 << 20)

#define LAKEML_IOC(nr)		_IOWR(0xb9, 0x40 + (nr), struct lakeml_request)
#define LAKEML_IOC_PUSH		LAKEML_IOC(0)
#define LAKEML_IOC_ROLLBACK	LAKEML_IOC(1)
#define LAKEML_IOC_INFER	LAKEML_IOC(2)
#define LAKEML_IOC_TIME		LAKEML_IOC(3)
#define LAKEML_IOC_MODE		LAKEML_IOC(4)
#define LAKEML_IOC_CAPTURE	LAKEML_IOC(5)
#define LAKEML_IOC_DRAIN	LAKEML_IOC(6)
#define LAKEML_IOC_REGISTRIES	LAKEML_IOC(7)
#define LAKEML_IOC_TAKE		LAKEML_IOC(8)
#define LAKEML_IOC_GUARD	LAKEML_IOC(9)
#define LAKEML_IOC_TRIAL	LAKEML_IOC(10)
#define LAKEML_IOC_HOOK		LAKEML_IOC(11)
#define LAKEML_IOC_STOPWATCH	LAKEML_IOC(12)
#define LAKEML_IOC_PROBE_COST	LAKEML_IOC(13)
#define LAKEML_IOC_SERVICES	LAKEML_IOC(14)
#define LAKEML_IOC_SERVICE	LAKEML_IOC(15)
#define LAKEML_IOC_PROGRAM	LAKEML_IOC(16)
#define LAKEML_IOC_RELAY	LAKEML_IOC(17)
#define LAKEML_IOC_CONTEST	LAKEML_IOC(18)
#define LAKEML_IOC_BORROW	LAKEML_IOC(19)
#define LAKEML_IOC_GIVE_BACK	LAKEML_IOC(20)
#define LAKEML_IOC_RANGES	LAKEML_IOC(21)
#define LAKEML_IOC_EXPLORE	LAKEML_IOC(22)
#define LAKEML_IOC_LOG		LAKEML_IOC(23)
#define LAKEML_IOC_FEATURES	LAKEML_IOC(24)

/* Generic netlink: a dump of LAKEML_CMD_STATUS gives one message per slot. */
#define LAKEML_GENL_NAME	"lakeml"
#define LAKEML_GENL_EVENTS	"events"
#define LAKEML_CLASSES		16
#define LAKEML_TIME_EVERY	8

enum lakeml_cmd {
	LAKEML_CMD_UNSPEC,
	LAKEML_CMD_STATUS,
	LAKEML_CMD_EVENT,	/* a slot's status, sent to the group when its guard trips */
	LAKEML_CMD_CALL,	/* a command to the worker, or its reply */
};

enum lakeml_attr {
	LAKEML_A_UNSPEC,
	LAKEML_A_PAD,
	LAKEML_A_SLOT,		/* string */
	LAKEML_A_MAX_COST,	/* u64 */
	LAKEML_A_MODEL,		/* string: the image's id */
	LAKEML_A_GENERATION,	/* u64 */
	LAKEML_A_COST,		/* u64 */
	LAKEML_A_INPUTS,	/* u32 */
	LAKEML_A_OUTPUTS,	/* u32 */
	LAKEML_A_PREVIOUS,	/* string: the id that a rollback brings back */
	LAKEML_A_FUNCTION,	/* string */
	LAKEML_A_MODE,		/* u32 */
	LAKEML_A_FIELDS,	/* u32 */
	LAKEML_A_COUNTERS,	/* struct lakeml_counters */
	LAKEML_A_PATH,		/* u32 */
	LAKEML_A_CAN_ENFORCE,	/* u8 */
	LAKEML_A_HEALTH,	/* string: what the health figure is */
	LAKEML_A_GUARD,		/* struct lakeml_guard */
	LAKEML_A_TRIP,		/* struct lakeml_trip, until the mode is set again */
	LAKEML_A_TRIAL,		/* string: the id of the model on trial */
	LAKEML_A_TRIAL_COUNTERS, /* struct lakeml_counters */
	LAKEML_A_MESSAGE,	/* struct lakeml_message */
	LAKEML_A_REFUSAL,	/* string: what the hook refuses to do, and why */
	LAKEML_A_DEFAULT_GUARD,	/* struct lakeml_default_guard, unless it is off */
	LAKEML_A_HEALTH_IS_RATIO, /* u8 */
	LAKEML_A_EXTRA_COUNTERS, /* struct lakeml_extra_counters */
	LAKEML_A_TRIAL_EXTRA_COUNTERS, /* struct lakeml_extra_counters */
	LAKEML_A_DECLARATION,	/* struct lakeml_bpf_slot, if a BPF program has declared the slot */
	LAKEML_A_EXPLORATION,	/* u32: the probability of a random action, in millionths */
};

/* Counted since the slot's model last changed. */
struct lakeml_counters {
	__u64 calls;
	__u64 missing;		/* not scored, because a value could not be read */
	__u64 scored;
	__u64 agreed;
	__u64 vectorized;	/* decisions that were made in an FPU section */
	__u64 overridden;	/* calls whose outcome the model changed */
	__u64 asked;		/* decisions that an enforcing hook could have acted on */
	__u64 differed;		/* those that were not the kernel's */
	__u64 decisions;
	/* Each CPU times one in LAKEML_TIME_EVERY of its decisions, and of its calls. */
	__u64 timed_decisions;
	__u64 inference_ns;
	__u64 timed_calls;
	__u64 feature_ns;
	/* By class, for the classes below LAKEML_CLASSES. */
	__u64 labelled[LAKEML_CLASSES];
	__u64 predicted[LAKEML_CLASSES];
	__u64 matched[LAKEML_CLASSES];
};

/* What did not fit in the history of an event table, or never came. */
struct lakeml_history_counts {
	__u64 evicted;		/* keys whose history had to make room for another's */
	__u64 unlabelled;	/* predictions whose key was missing, ended or was evicted before their outcome */
	__u64 no_room;		/* predictions that could not wait, because too many others did */
};

/* The sum of part[i] * 2^(32 * i). Each part is counted by itself, so nothing is carried. */
struct lakeml_wide_sum {
	__u64 part[4];
};

/* A regression's errors and labels, in thousandths of the label's unit. */
struct lakeml_errors {
	__u64 rows;
	struct lakeml_wide_sum absolute;
	struct lakeml_wide_sum squared;
	struct lakeml_wide_sum positive_labels;
	struct lakeml_wide_sum negative_labels;
	struct lakeml_wide_sum squared_labels;
};

/* The calls of a BPF program that got their fallback for a reason of their own, and exploration's counts. */
struct lakeml_decision_counts {
	__u64 mismatched;	/* the declaration is not the slot's, or the feature vector has another length */
	__u64 without_model;
	__u64 out_of_bounds;	/* the prediction lay outside the slot's range */
	__u64 explored;		/* actions that were not the usual one */
	__u64 rewarded;
	__s64 reward;		/* the sum of those rewards */
};

/* These are counted since the slot's model last changed, too. */
struct lakeml_extra_counters {
	__u64 dropped;		/* calls that the kernel's probes did not report; they are not among `calls` */
	__u64 out_of_range;	/* decisions with a feature outside the calibrated range */
	__u64 abstained;	/* decisions left to the kernel, as they might not have been the float model's */
	__u64 call_ns;		/* the time that the timed calls spent in the hooked function */
	struct lakeml_history_counts history;
	struct lakeml_errors errors;
	struct lakeml_decision_counts decisions;
};

#endif
