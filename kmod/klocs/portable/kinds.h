/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef LAKEML_KINDS_H
#define LAKEML_KINDS_H

enum lakeml_kind {
	LAKEML_KIND_APPLICATION,
	LAKEML_KIND_PAGE,
	LAKEML_KIND_JOURNAL,
	LAKEML_KIND_INODE,
	LAKEML_KIND_DENTRY,
	LAKEML_KIND_EXTENT,
	LAKEML_KIND_SKB,
	LAKEML_KIND_BIO,
	LAKEML_KINDS,
};

/* Of a slab object, by the function that allocates it; LAKEML_KINDS if it is none of ours. */
enum lakeml_kind lakeml_kind_of(const char *function);

#endif
