/* What the host needs of a file, where it is not the module. */
/* How much of a range the page cache lacks. */
size_t lakeml_uncached(int fd, size_t offset, size_t size);
/* Without making the file longer. */
int lakeml_preallocate(int fd, size_t offset, size_t size);
