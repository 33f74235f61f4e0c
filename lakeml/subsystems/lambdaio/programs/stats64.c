#define VALUE int64_t
#define SUM uint64_t
#include "stats.h"
