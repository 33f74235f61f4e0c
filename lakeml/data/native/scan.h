/* Strings as Arrow lays them out: string i is bytes[offsets[i]] up to bytes[offsets[i + 1]]. */

/*
 * Splits text, whose every line ends with LF, into trimmed cells, and returns how many lines it has.
 * A line gives width cells, or none and is marked odd: one of another width, one with quotes that
 * are not just around a cell or with a byte outside ASCII, one whose first cell is empty, only
 * marks, a remark or the heading, and each of the first skip lines. A space stands for any blanks.
 * bytes and odd have room for size items, and offsets for one more.
 */
int64_t lakeml_scan_split(const char *text, int64_t size, char separator, int64_t width,
			  const char *heading, int64_t skip, char *bytes, int32_t *offsets,
			  _Bool *odd);

/*
 * Reads every step-th string as a decimal number times factor, rounding halves away from zero if
 * rounded. Whatever is not plain, or overflows on the way, is only marked as not good.
 */
void lakeml_scan_numbers(const char *bytes, const int32_t *offsets, int64_t step, int64_t count,
			 int64_t factor, _Bool rounded, int64_t *values, _Bool *good);
