/* File operations for the host in user space. */
/* Return how many bytes of a range are not in the page cache. */
size_t lakeml_uncached(int fd, size_t offset, size_t size);
/* Allocate a range's blocks, without making the file longer. */
int lakeml_preallocate(int fd, size_t offset, size_t size);
