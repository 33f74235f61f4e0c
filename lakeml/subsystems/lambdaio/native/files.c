#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sbpf.h"

#include "files.h"

size_t lakeml_uncached(int fd, size_t offset, size_t size)
{
	size_t page = getpagesize(), span = offset % page + size, pages = DIV_ROUND_UP(span, page), absent = pages, i;
	void *map = mmap(NULL, span, PROT_READ, MAP_SHARED, fd, offset - offset % page);
	u8 *resident = malloc(pages);

	if (map != MAP_FAILED && resident && !mincore(map, span, resident))
		for (i = 0; i < pages; i++)
			absent -= resident[i] & 1;
	if (map != MAP_FAILED)
		munmap(map, span);
	free(resident);
	return lakeml_min(absent * page, size);
}

int lakeml_preallocate(int fd, size_t offset, size_t size)
{
	return fallocate(fd, FALLOC_FL_KEEP_SIZE, offset, size);
}
