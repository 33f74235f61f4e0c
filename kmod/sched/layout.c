// SPDX-License-Identifier: GPL-2.0
/*
 * can_migrate_task() and its struct lb_env are private to the scheduler, so no header describes them.
 * The kernel's BTF does. No parser of it is exported, so this reads the file in sysfs.
 */
#include <linux/fs.h>
#include <linux/slab.h>
#include <uapi/linux/btf.h>

#include "layout.h"

#define BTF_FILE "/sys/kernel/btf/vmlinux"

struct types {
	const void *start, *end;
	const char *names;
	u32 names_size;
};

/* Return the type that follows, or NULL after the last one and after one of an unknown kind. */
static const struct btf_type *next_type(const struct types *types, const struct btf_type *type)
{
	static const struct {
		u8 fixed, per_member;
	} extra[NR_BTF_KINDS] = {
		[BTF_KIND_INT] = { sizeof(u32) },
		[BTF_KIND_ARRAY] = { sizeof(struct btf_array) },
		[BTF_KIND_STRUCT] = { 0, sizeof(struct btf_member) },
		[BTF_KIND_UNION] = { 0, sizeof(struct btf_member) },
		[BTF_KIND_ENUM] = { 0, sizeof(struct btf_enum) },
		[BTF_KIND_FUNC_PROTO] = { 0, sizeof(struct btf_param) },
		[BTF_KIND_VAR] = { sizeof(struct btf_var) },
		[BTF_KIND_DATASEC] = { 0, sizeof(struct btf_var_secinfo) },
		[BTF_KIND_DECL_TAG] = { sizeof(struct btf_decl_tag) },
		[BTF_KIND_ENUM64] = { 0, sizeof(struct btf_enum64) },
	};
	u32 kind = BTF_INFO_KIND(type->info);

	if (kind > BTF_KIND_ENUM64)
		return NULL;
	type = (const void *)(type + 1) + extra[kind].fixed + extra[kind].per_member * BTF_INFO_VLEN(type->info);
	return (const void *)(type + 1) <= types->end ? type : NULL;
}

static bool is_named(const struct types *types, u32 offset, const char *name)
{
	return offset < types->names_size && !strncmp(types->names + offset, name, types->names_size - offset);
}

static const struct btf_type *find_function(const struct types *types, const char *name)
{
	const struct btf_type *type = types->start;

	while (type && !(BTF_INFO_KIND(type->info) == BTF_KIND_FUNC && is_named(types, type->name_off, name)))
		type = next_type(types, type);
	return type;
}

/* Return the type with that id, less its qualifiers and typedefs, if it is of that kind. Ids count from 1. */
static const struct btf_type *type_of_kind(const struct types *types, u32 id, u32 kind)
{
	const struct btf_type *type = id ? types->start : NULL;

	while (type && --id)
		type = next_type(types, type);
	switch (type ? BTF_INFO_KIND(type->info) : BTF_KIND_UNKN) {
	case BTF_KIND_CONST:
	case BTF_KIND_VOLATILE:
	case BTF_KIND_TYPEDEF:
	case BTF_KIND_TYPE_TAG:
		return type_of_kind(types, type->type, kind);
	default:
		return type && BTF_INFO_KIND(type->info) == kind ? type : NULL;
	}
}

/* Return the struct that an argument points to, if it has that name. */
static const struct btf_type *argument(const struct types *types, const struct btf_type *prototype, u32 number,
				       const char *name)
{
	const struct btf_param *parameters = (const void *)(prototype + 1);
	const struct btf_type *type = NULL;

	if (number < BTF_INFO_VLEN(prototype->info))
		type = type_of_kind(types, parameters[number].type, BTF_KIND_PTR);
	if (type)
		type = type_of_kind(types, type->type, BTF_KIND_STRUCT);
	return type && is_named(types, type->name_off, name) ? type : NULL;
}

static const char *search(const struct types *types, u32 *offset)
{
	const struct btf_type *type = find_function(types, "can_migrate_task"), *env, *cpu;
	const struct btf_member *member;
	u32 i;

	if (type)
		type = type_of_kind(types, type->type, BTF_KIND_FUNC_PROTO);
	if (!type)
		return "this kernel's BTF has no can_migrate_task(), which its compiler may have inlined";
	env = argument(types, type, 1, "lb_env");
	if (!env || !argument(types, type, 0, "task_struct"))
		return "this kernel's can_migrate_task() does not take a task_struct and an lb_env";
	for (i = 0, member = (const void *)(env + 1); i < BTF_INFO_VLEN(env->info); i++, member++) {
		if (!is_named(types, member->name_off, "dst_cpu"))
			continue;
		cpu = type_of_kind(types, member->type, BTF_KIND_INT);
		/* A bit field has its width in the offset's top byte, and so fails the test of the range. */
		*offset = member->offset / BITS_PER_BYTE;
		if (cpu && cpu->size == sizeof(int) && *offset + sizeof(int) <= env->size)
			return NULL;
	}
	return "this kernel's struct lb_env has no int dst_cpu";
}

/* sysfs gives one page at each read. */
static void *read_whole(struct file *file, size_t size)
{
	void *data = kvmalloc(size, GFP_KERNEL);
	loff_t at = 0;

	while (data && at < size) {
		if (kernel_read(file, data + at, size - at, &at) <= 0) {
			kvfree(data);
			return NULL;
		}
	}
	return data;
}

const char *find_dst_cpu(u32 *offset)
{
	const char *failure = "it cannot read the kernel's BTF in " BTF_FILE;
	struct file *file = filp_open(BTF_FILE, O_RDONLY, 0);
	const struct btf_header *header;
	size_t size;

	if (IS_ERR(file))
		return failure;
	size = i_size_read(file_inode(file));
	header = size > sizeof(*header) ? read_whole(file, size) : NULL;
	filp_close(file, NULL);
	if (header && header->magic == BTF_MAGIC && header->type_len >= sizeof(struct btf_type) &&
	    (u64)header->hdr_len + header->type_off + header->type_len <= size &&
	    (u64)header->hdr_len + header->str_off + header->str_len <= size) {
		const void *body = (const void *)header + header->hdr_len, *start = body + header->type_off;
		struct types types = { start, start + header->type_len, body + header->str_off, header->str_len };

		failure = search(&types, offset);
	}
	kvfree(header);
	return failure;
}
