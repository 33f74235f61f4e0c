// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The hand-written rules. Each adds up evidence into odds, in thousandths, and discounts them with depth. */
#include "prefetch.h"

#define MAX_ODDS 1000000

static u64 percent_of(u64 odds, u32 percent)
{
	return lakeml_min(odds, MAX_ODDS) * lakeml_min(percent, 100) / 100;
}

static u64 successor_odds(const u32 *settings, const s64 *features)
{
	u64 repeats = features[LAKEML_P_REPEATS] + features[LAKEML_P_FOLLOWED_BEFORE] + features[LAKEML_P_VOTES] - 1;
	u64 odds = settings[LAKEML_R_SUCCESSOR] + settings[LAKEML_R_REPEATS] * repeats +
		   settings[LAKEML_R_SUPPORT] * features[LAKEML_P_SUPPORT] * features[LAKEML_P_SUPPORT];

	return percent_of(odds, features[LAKEML_P_SOURCE] == LAKEML_SOURCE_LAST ? 100 : settings[LAKEML_R_OTHER_SOURCES]);
}

static u64 extent_odds(const u32 *settings, const s64 *features)
{
	u64 odds = settings[LAKEML_R_SEQUENTIAL] + settings[LAKEML_R_RUN] * features[LAKEML_P_RUN_LOG] / 4;

	return percent_of(odds, features[LAKEML_P_IS_SUCCESSOR] || features[LAKEML_P_SEEN] ? 100 : settings[LAKEML_R_SEEN]);
}

s64 lakeml_rule_chance(const u32 settings[LAKEML_RULE_SETTINGS], const s64 *features)
{
	u64 odds = 0;
	s64 depth;

	if (features[LAKEML_P_IS_SUCCESSOR])
		odds += successor_odds(settings, features);
	if (features[LAKEML_P_IS_SEQUENTIAL] || features[LAKEML_P_IS_STRIDED])
		odds += extent_odds(settings, features);
	for (depth = features[LAKEML_P_DEPTH_LOG]; depth > 4; depth -= 4)
		odds = percent_of(odds, settings[LAKEML_R_DEPTH]);
	return 1000 * odds / (1000 + odds);
}
