#define VALUE int32_t
#define SUM uint32_t
#include "stats.h"
