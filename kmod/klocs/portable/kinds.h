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

/* Return a slab object's kind, given the function that allocates it, or LAKEML_KINDS if it is not tracked. */
enum lakeml_kind lakeml_kind_of(const char *function);

#endif
