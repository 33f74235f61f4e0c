#include <stdlib.h>

#include "dispatch.h"

#include "profile.h"

struct lambda_profile *lakeml_profile_new(unsigned int period, unsigned int length)
{
	struct lambda_profile *profile = malloc(sizeof(*profile));

	if (profile)
		*profile = (struct lambda_profile){ .period = period, .length = length };
	return profile;
}

void lakeml_profile_free(struct lambda_profile *profile)
{
	free(profile);
}

int lakeml_profile_choose(struct lambda_profile *profile, const size_t *ask, long long *features)
{
	struct lambda_choice choice;

	lambda_choose(profile, &(struct lambda_ask){ ask[0], ask[1], ask[2], ask[3], ask[4] }, &choice);
	memcpy(features, choice.features, sizeof(choice.features));
	return choice.profiled ? -choice.side : choice.side;
}

void lakeml_profile_learn(struct lambda_profile *profile, const size_t *ask, int side, const size_t *times)
{
	lambda_learn(profile, &(struct lambda_ask){ ask[0], ask[1] }, side,
		     &(struct lambda_times){ times[0], times[1], times[2], times[3] });
}
