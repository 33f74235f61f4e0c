/* The module's dispatcher, for a host that is not the module. Free a profile with lakeml_profile_free(). */
struct lambda_profile *lakeml_profile_new(unsigned int period, unsigned int length);
void lakeml_profile_free(struct lambda_profile *profile);
/* Returns the side, negated if the request is one to learn from. */
int lakeml_profile_choose(struct lambda_profile *profile, size_t bytes, size_t uncached, _Bool write,
			  unsigned int load, long long *features);
void lakeml_profile_learn(struct lambda_profile *profile, int side, size_t bytes, size_t uncached,
			  unsigned long long io_ns, unsigned long long compute_ns);
