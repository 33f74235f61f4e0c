/* The module's dispatcher, for use in user space. Free a profile with lakeml_profile_free(). */
struct lambda_profile *lakeml_profile_new(unsigned int period, unsigned int length);
void lakeml_profile_free(struct lambda_profile *profile);
/*
 * ask and times have the members of struct lambda_ask and of struct lambda_times, in order.
 * Returns the side, negated if the request is one to learn from.
 */
int lakeml_profile_choose(struct lambda_profile *profile, const size_t *ask, long long *features);
void lakeml_profile_learn(struct lambda_profile *profile, const size_t *ask, int side, const size_t *times);
