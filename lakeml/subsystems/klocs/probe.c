/* The bcc program of probe=kobjects. probe.py puts the macros, and kind_at(), before it. */
struct record { s64 ts, pid, event, kind, address, inode, number, offset, size, thread, call; };
/* A task's system call or writeback, and the inode that it is for. */
struct call { u64 id, inode; };

BPF_TABLE("lru_hash", u32, u8, followed, 16384);
BPF_TABLE("lru_hash", u64, struct call, calls, 4096);
/* The addresses whose free is to be recorded: objects, open files and inodes. */
BPF_HASH(objects, u64, u8, 1 << 19);
BPF_HASH(inodes, u64, u8, 1 << 18);

static __always_inline int is_wanted(void)
{
    u32 pid = bpf_get_current_pid_tgid() >> 32;

    return (followed.lookup(&pid) || (BY_NAME && process_wanted())) && !is_rearm();
}

static __always_inline int is_kernel_thread(void)
{
    return task_struct_flags(bpf_get_current_task()) & KTHREAD_FLAG;
}

static __always_inline int mode_of(u64 inode)
{
    return inode_i_mode(inode) & 0170000;
}

static __always_inline int can_have_knode(u64 inode)
{
    return mode_of(inode) == 0140000 ||
           (mode_of(inode) == 0100000 && file_system_type_fs_flags(super_block_s_type(inode_i_sb(inode))) & 1);
}

static __always_inline struct call *this_call(void)
{
    u64 task = bpf_get_current_task();
    struct call fresh = { bpf_ktime_get_ns() };

    return calls.lookup_or_try_init(&task, &fresh);
}

static __always_inline int submit(struct record *record)
{
    u64 ids = bpf_get_current_pid_tgid();

    count(ENTERED);
    record->ts = bpf_ktime_get_ns();
    record->pid = ids >> 32;
    record->thread = (u32)ids;
    record->number = inode_i_ino(record->inode);
    count(records.ringbuf_output(record, sizeof(*record), BPF_RB_NO_WAKEUP) ? DROPPED : RECORDED);
    return 0;
}

#define RECORD(...) struct record record = { .kind = -1, .offset = -1, .size = -1, __VA_ARGS__ }

static __always_inline int begin_object(struct record *record)
{
    u64 address = record->address;
    u8 yes = 1;

    /* An object whose free could not be recorded counts as lost. */
    if (objects.update(&address, &yes))
        count(ENTERED);
    return submit(record);
}

static __always_inline int end_object(u64 event, u64 address)
{
    RECORD(.event = event, .address = address);

    return objects.lookup(&address) && !objects.delete(&address) ? submit(&record) : 0;
}

/* Returns the call's id, or 0 if no recorded process uses the inode. */
static __always_inline u64 work_on(u64 inode, int may_be_new)
{
    struct call *call;
    u8 yes = 1;

    if (!inodes.lookup(&inode)) {
        if (!may_be_new || !is_wanted())
            return 0;
        inodes.update(&inode, &yes);
    }
    call = this_call();
    if (!call)
        return 0;
    call->inode = inode;
    return call->id;
}

static __always_inline int use(u64 event, u64 file, s64 offset, s64 size)
{
    u64 inode = file_f_inode(file);
    RECORD(.event = OPEN, .address = file, .inode = inode);

    if (!can_have_knode(inode) || !(record.call = work_on(inode, 1)))
        return 0;
    if (event == OPEN || !objects.lookup(&file))
        begin_object(&record);
    record.event = event;
    record.offset = offset;
    record.size = size;
    return event == OPEN ? 0 : submit(&record);
}

static __always_inline int read_at(u64 file, s64 start, s64 length)
{
    s64 left = inode_i_size(file_f_inode(file)) - start;

    return use(READ, file, start, left < 0 ? 0 : length < left ? length : left);
}

int on_open(struct pt_regs *ctx) { return use(OPEN, PT_REGS_PARM1(ctx), -1, -1); }
int on_close(struct pt_regs *ctx) { return end_object(CLOSE, PT_REGS_PARM1(ctx)); }

int on_read(struct pt_regs *ctx)
{
    return read_at(kiocb_ki_filp(PT_REGS_PARM1(ctx)), kiocb_ki_pos(PT_REGS_PARM1(ctx)), iov_iter_count(PT_REGS_PARM2(ctx)));
}

int on_splice(struct pt_regs *ctx)
{
    return read_at(PT_REGS_PARM1(ctx), load(PT_REGS_PARM2(ctx), 0, 8), PT_REGS_PARM4(ctx));
}

int on_write(struct pt_regs *ctx)
{
    u64 iocb = PT_REGS_PARM1(ctx), file = kiocb_ki_filp(iocb);

    return use(WRITE, file, file_f_flags(file) & APPEND_FLAG ? inode_i_size(file_f_inode(file)) : kiocb_ki_pos(iocb),
               iov_iter_count(PT_REGS_PARM2(ctx)));
}

int on_file_fault(struct pt_regs *ctx)
{
    u64 fault = PT_REGS_PARM1(ctx);

    return use(FAULT, vm_area_struct_vm_file(vm_fault_vma(fault)), vm_fault_pgoff(fault) * PAGE_BYTES, PAGE_BYTES);
}

/* A receive's size is that of its buffer. */
int on_send(struct pt_regs *ctx) { return use(SEND, socket_file(PT_REGS_PARM1(ctx)), -1, (int)PT_REGS_PARM3(ctx)); }
int on_recv(struct pt_regs *ctx) { return use(RECV, socket_file(PT_REGS_PARM1(ctx)), -1, (int)PT_REGS_PARM3(ctx)); }

int on_name(struct pt_regs *ctx)
{
    RECORD(.event = NAME, .inode = PT_REGS_PARM2(ctx));

    return record.inode && (record.call = work_on(record.inode, 1)) ? submit(&record) : 0;
}

int on_unlink(struct pt_regs *ctx) { return work_on(dentry_d_inode(PT_REGS_PARM2(ctx)), 0) & 0; }

int on_writeback(struct pt_regs *ctx) { return work_on(address_space_host(PT_REGS_PARM1(ctx)), 0) & 0; }

int on_inode_free(struct pt_regs *ctx)
{
    u64 inode = PT_REGS_PARM1(ctx), task = bpf_get_current_task();
    RECORD(.event = DELETE, .inode = inode);

    if (inodes.delete(&inode))
        return 0;
    calls.delete(&task);
    return submit(&record);
}

int on_call_end(struct bpf_raw_tracepoint_args *ctx)
{
    u64 task = bpf_get_current_task();

    if (calls.lookup(&task))
        calls.delete(&task);
    return 0;
}

int on_add(struct bpf_raw_tracepoint_args *ctx)
{
    u64 folio = ctx->args[0], inode = address_space_host(folio_mapping(folio));
    RECORD(.event = ALLOC, .address = folio);

    record.size = PAGE_BYTES * FOLIO_PAGES(folio);
    /* A block device's own pages are the journal, and the metadata of many files. */
    if (mode_of(inode) == 0060000 && (is_wanted() || is_kernel_thread())) {
        record.kind = JOURNAL;
    } else if (can_have_knode(inode) && (inodes.lookup(&inode) || is_wanted())) {
        record.kind = PAGE;
        record.inode = inode;
        record.offset = folio_index(folio) * PAGE_BYTES;
    }
    return record.kind < 0 ? 0 : begin_object(&record);
}

int on_delete(struct bpf_raw_tracepoint_args *ctx) { return end_object(FREE, ctx->args[0]); }
int on_free(struct bpf_raw_tracepoint_args *ctx) { return end_object(FREE, ctx->args[1]); }

static __always_inline int allocated(u64 site, u64 address, s64 size)
{
    u64 task = bpf_get_current_task();
    struct call *call = calls.lookup(&task);
    RECORD(.event = ALLOC, .address = address);

    record.size = size;
    record.kind = kind_at(site);
    if (record.kind < 0 || !address)
        return 0;
    /* An inode and a dentry are for the file that the call names next. */
    if (call && call->inode && record.kind != INODE && record.kind != DENTRY &&
        (record.kind == SKB) == (mode_of(call->inode) == 0140000)) {
        record.inode = call->inode;
    } else if (is_wanted()) {
        call = this_call();
        record.call = call ? call->id : 0;
    } else if (!is_kernel_thread() || (record.kind != JOURNAL && record.kind != BIO)) {
        return 0;
    }
    return begin_object(&record);
}

int on_alloc(struct bpf_raw_tracepoint_args *ctx)
{
    return allocated(ctx->args[0], ctx->args[1], kmem_cache_object_size(ctx->args[2]));
}

int on_kmalloc(struct bpf_raw_tracepoint_args *ctx) { return allocated(ctx->args[0], ctx->args[1], ctx->args[3]); }

static __always_inline int of_application(u64 event, u64 area, u64 start, u64 size)
{
    RECORD(.event = event, .address = start, .inode = vm_area_struct_vm_mm(area));

    record.size = size;
    return !vm_area_struct_vm_file(area) && is_wanted() ? submit(&record) : 0;
}

int on_fault(struct pt_regs *ctx) { return of_application(TOUCH, PT_REGS_PARM1(ctx), PT_REGS_PARM2(ctx), 0); }

int on_unmap(struct pt_regs *ctx)
{
    return of_application(UNMAP, PT_REGS_PARM2(ctx), PT_REGS_PARM3(ctx), PT_REGS_PARM4(ctx) - PT_REGS_PARM3(ctx));
}

int on_fork(struct bpf_raw_tracepoint_args *ctx)
{
    u32 parent = bpf_get_current_pid_tgid() >> 32, child = task_struct_tgid(ctx->args[1]);
    u8 yes = 1;

    if (child != parent && (is_wanted() || (!BY_NAME && parent == RUNNER)))
        followed.update(&child, &yes);
    else if (child != parent)
        followed.delete(&child);
    return 0;
}
