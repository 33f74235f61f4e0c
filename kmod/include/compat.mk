# SPDX-License-Identifier: GPL-2.0
# What compat.h needs to know: a name, a header of the kernel, and a pattern to find there.
lakeml-has = $(shell grep -qs '$(3)' $(srctree)/include/linux/$(2) && echo -DLAKEML_HAS_$(1))
ccflags-y += $(call lakeml-has,HRTIMER_SETUP,hrtimer.h,void hrtimer_setup[^_])
ccflags-y += $(call lakeml-has,FILEMAP_SPLICE,fs.h,filemap_splice_read)
ccflags-y += $(call lakeml-has,DISK_LIMITS,blk-mq.h,define blk_mq_alloc_disk.set. lim)
ccflags-y += $(call lakeml-has,FILE_KATTR,fileattr.h,struct file_kattr)
ccflags-y += $(call lakeml-has,TWAF_NO_ALLOC,task_work.h,TWAF_NO_ALLOC)
ccflags-y += $(call lakeml-has,NOPROF,gfp.h,folio_alloc_noprof)
ccflags-y += $(call lakeml-has,FOLIO_BATCH_H,folio_batch.h,struct folio_batch)
ccflags-y += $(call lakeml-has,DFL_WQ,workqueue.h,system_dfl_wq;)
ccflags-y += $(call lakeml-has,INODE_STATE_STRUCT,fs.h,struct inode_state_flags)
ccflags-y += $(call lakeml-has,FSVERITY_READAHEAD,fsverity.h,void fsverity_readahead)
ccflags-y += $(call lakeml-has,EXIT_GROUP_DEAD,../trace/events/sched.h,bool group_dead)

# A name, and a symbol that every module may use. A fifth column would restrict it to a namespace.
lakeml-exports = $(shell grep -qs '[[:space:]]$(2)[[:space:]].*EXPORT_SYMBOL[_A-Z]*[[:space:]]*$$' \
	$(objtree)/Module.symvers && echo -DLAKEML_HAS_$(1))
ccflags-y += $(call lakeml-exports,TASK_WORK,task_work_add)
ccflags-y += $(call lakeml-exports,INODE_ATTACH_WB,__inode_attach_wb)
ccflags-y += $(call lakeml-exports,FLUSH_TLB_ALL,__flush_tlb_all)
