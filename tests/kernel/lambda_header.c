/* Given the image of a program that flips bytes, and a file: writes through it, and reads back. */
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "lakeml_lambda.h"

int main(int argc, char **argv)
{
	char image[4096], text[16] = "";
	int lambdas = open(LAKEML_LAMBDA_DEVICE, O_RDWR), fd = open(argv[2], O_RDWR | O_CREAT, 0600);
	ssize_t size = read(open(argv[1], O_RDONLY), image, sizeof(image));
	int program = lakeml_load_lambda(lambdas, image, size);

	assert(program > 0);
	assert(lakeml_load_lambda(lambdas, image, size - 1) < 0 && errno == ENOEXEC);
	assert(lakeml_pwrite_lambda(lambdas, program, fd, "hello", 5, 5, 3) == 5);
	assert(lakeml_pread_lambda(lambdas, program, fd, text, 15, 100, 3) == 5);
	assert(lakeml_pread_lambda(lambdas, program, fd, NULL, 15, 100, 3) < 0 && errno == EFAULT);
	assert(lakeml_pread_lambda(lambdas, program, fd, text, 15, 100, -1) < 0 && errno == EINVAL);
	assert(lakeml_pread_lambda(lambdas, program, fd, text, 15, 1 << 30, 0) < 0 && errno == E2BIG);
	assert(!lakeml_unload_lambda(lambdas, program));
	assert(lakeml_pread_lambda(lambdas, program, fd, text, 15, 100, 3) < 0 && errno == ENOENT);
	puts(text);
	return 0;
}
