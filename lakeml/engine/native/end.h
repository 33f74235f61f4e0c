/* One end of a channel, in a process: a worker's, or with target=none the caller's too. */
struct lakeml_end {
	void *inbox, *outbox;	/* rings, or else NULL: the messages then go by the socket */
	int wait, wake;		/* descriptors: both are the socket, or they are the doorbells */
	int family;		/* of netlink, whose headers the messages then have */
	_Bool by_signal;	/* it waits for SIGIO, which must be blocked */
	unsigned int poll_us;
	unsigned long long taken, sent;
};

int lakeml_end_send(struct lakeml_end *end, const struct lakeml_message *message);
/* 0, -ETIMEDOUT, -EINTR, or another error once the other end has gone. Without a deadline it waits. */
int lakeml_end_receive(struct lakeml_end *end, struct lakeml_message *message, unsigned long long deadline);
/* The next command that needs a handler. It answers pings, and those whose time is up. */
int lakeml_end_next(struct lakeml_end *end, struct lakeml_message *message);

/* A line for each call: its number, its name and its arguments. */
const char *lakeml_declarations(void);

/* Makes this process the caller, with a region that begins with the rings. NULL ends that. */
void lakeml_caller_open(struct lakeml_end *end, void *region, unsigned int size);
