# SPDX-License-Identifier: GPL-2.0
# What compat.h needs to know: a name, a header of the kernel, and a pattern to find there.
lakeml-has = $(shell grep -qs '$(3)' $(srctree)/include/linux/$(2) && echo -DLAKEML_HAS_$(1))
ccflags-y += $(call lakeml-has,HRTIMER_SETUP,hrtimer.h,void hrtimer_setup[^_])
ccflags-y += $(call lakeml-has,FILEMAP_SPLICE,fs.h,filemap_splice_read)
ccflags-y += $(call lakeml-has,DISK_LIMITS,blk-mq.h,define blk_mq_alloc_disk.set. lim)
ccflags-y += $(call lakeml-has,FILE_KATTR,fileattr.h,struct file_kattr)
ccflags-y += $(call lakeml-has,TWAF_NO_ALLOC,task_work.h,TWAF_NO_ALLOC)
ccflags-y += $(call lakeml-has,NOPROF,gfp.h,folio_alloc_noprof)
ccflags-y += $(shell grep -qsw task_work_add $(objtree)/Module.symvers && echo -DLAKEML_HAS_TASK_WORK)
