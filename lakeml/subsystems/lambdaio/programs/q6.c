/* The selection and projection of TPC-H's query 6: the price and discount of the rows that pass. */
struct item {
	int64_t order, price_cents;
	int32_t part, supplier, ship_day, commit_day, receipt_day;
	uint8_t line, quantity, discount, tax;
	char text[88];
};

struct passed {
	int64_t price_cents, discount;
};

SBPF_CONSTANT struct {
	int32_t first_day, end_day, least_discount, most_discount, end_quantity;
} bounds;

ssize_t compute(void *output, void *input, size_t length)
{
	const struct item *item = input;
	struct passed *out = output;

	for (size_t left = length / sizeof(*item); left; left--, item++)
		if (item->ship_day >= bounds.first_day && item->ship_day < bounds.end_day &&
		    item->discount >= bounds.least_discount && item->discount <= bounds.most_discount &&
		    item->quantity < bounds.end_quantity)
			*out++ = (struct passed){ item->price_cents, item->discount };
	return (char *)out - (char *)output;
}
