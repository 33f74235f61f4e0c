// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The hand-written rules. Each adds up evidence into odds, in thousandths, and discounts them with depth. */
#include "prefetch.h"

#define MAX_ODDS 1000000

s64 lakeml_rule_chance(const u32 settings[LAKEML_RULE_SETTINGS], const s64 *features)
{
	u64 odds, kept = 100;
	s64 depth;

	if (features[LAKEML_P_IS_SUCCESSOR]) {
		odds = settings[LAKEML_R_SUCCESSOR];
		odds += settings[LAKEML_R_REPEATS] * (features[LAKEML_P_REPEATS] + features[LAKEML_P_FOLLOWED_BEFORE] +
						      features[LAKEML_P_VOTES] - 1) +
			settings[LAKEML_R_SUPPORT] * features[LAKEML_P_SUPPORT] * features[LAKEML_P_SUPPORT];
		if (features[LAKEML_P_SOURCE] != LAKEML_SOURCE_LAST)
			kept = lakeml_min(settings[LAKEML_R_OTHER_SOURCES], 100);
	} else {
		odds = settings[LAKEML_R_SEQUENTIAL] + settings[LAKEML_R_RUN] * features[LAKEML_P_RUN_LOG] / 4;
		if (!features[LAKEML_P_SEEN])
			kept = lakeml_min(settings[LAKEML_R_SEEN], 100);
	}
	odds = lakeml_min(odds, MAX_ODDS) * kept / 100;
	for (depth = features[LAKEML_P_DEPTH_LOG]; depth > 4; depth -= 4)
		odds = odds * lakeml_min(settings[LAKEML_R_DEPTH], 100) / 100;
	return 1000 * odds / (1000 + odds);
}
