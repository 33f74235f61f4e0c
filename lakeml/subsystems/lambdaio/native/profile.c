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

int lakeml_profile_choose(struct lambda_profile *profile, size_t bytes, size_t uncached, bool write,
			  unsigned int load, long long *features)
{
	struct lambda_choice choice;

	lambda_choose(profile, bytes, uncached, write, load, &choice);
	memcpy(features, choice.features, sizeof(choice.features));
	return choice.profiled ? -choice.side : choice.side;
}

void lakeml_profile_learn(struct lambda_profile *profile, int side, size_t bytes, size_t uncached,
			  unsigned long long io_ns, unsigned long long compute_ns)
{
	lambda_learn(profile, side, bytes, uncached, io_ns, compute_ns);
}
