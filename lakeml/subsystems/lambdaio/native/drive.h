/* The stand-in for a computational drive. Bandwidths are in bytes per second. */
struct lakeml_drive {
	int disk;
	unsigned int sector;	/* what reads and writes of the disk must be multiples of */
	double media, link;
	double speed;		/* of a core, as a share of this machine's */
	/* Private. When the transfers that are under way will be over. */
	unsigned long long media_free, link_free;
};

/* Serve one core's commands, until the host closes the channel. Returns 0 then, and otherwise an errno. */
int lakeml_drive_serve(struct lakeml_drive *drive, int channel);
