/* The bcc program of probe=pagecache. probe.py puts the macros before it. */
enum { WAS_READ, FAULT, DIRTY, ADD, AHEAD };
struct record { s64 ts, event, device, inode, index, pages, file_pages, readahead, pid; };
/* A task's last read or fault, and whether it is in the kernel's readahead now. */
struct ask { u64 mapping, first, end, reading_ahead; };
BPF_TABLE("lru_hash", u64, struct ask, asks, 16384);

/* Returns whether the filters let the file and the process through. */
static __always_inline int describe(struct record *record, u64 mapping)
{
    s64 inode = address_space_host(mapping), device = super_block_s_dev(inode_i_sb(inode));

    if ((inode_i_mode(inode) & 0170000) != 0100000 || !(DEVICE_WANTED))
        return 0;
    record->device = device;
    record->inode = inode_i_ino(inode);
    record->file_pages = ((u64)inode_i_size(inode) + PAGE_BYTES - 1) / PAGE_BYTES;
    record->pid = bpf_get_current_pid_tgid() >> 32;
    return process_wanted();
}

static __always_inline void submit(struct record *record, u64 event, u64 first, u64 end)
{
    if (first >= end || !(EVENTS_WANTED >> event & 1) || bpf_get_prandom_u32() > THRESHOLD)
        return;
    count(ENTERED);
    record->ts = bpf_ktime_get_ns();
    record->event = event;
    record->index = first;
    record->pages = end - first;
    count(records.ringbuf_output(record, sizeof(*record), BPF_RB_NO_WAKEUP) ? DROPPED : RECORDED);
}

static __always_inline int asked(u64 file, u64 event, u64 first, u64 end)
{
    struct ask ask = { file_f_mapping(file), first, end };
    u64 task = bpf_get_current_task();
    struct record record = {};

    if (describe(&record, ask.mapping)) {
        asks.update(&task, &ask);
        record.readahead = file_f_ra_ra_pages(file);
        submit(&record, event, first, end);
    }
    return 0;
}

static __always_inline int read_bytes(u64 file, u64 start, u64 length)
{
    u64 size = inode_i_size(address_space_host(file_f_mapping(file)));

    if (!length || start >= size)
        return 0;
    length = length < size - start ? length : size - start;
    return asked(file, WAS_READ, start / PAGE_BYTES, (start + length - 1) / PAGE_BYTES + 1);
}

int on_read(struct pt_regs *ctx)
{
    u64 call = PT_REGS_PARM1(ctx), into = PT_REGS_PARM2(ctx);

    return read_bytes(kiocb_ki_filp(call), kiocb_ki_pos(call), iov_iter_count(into));
}

int on_splice(struct pt_regs *ctx)
{
    return read_bytes(PT_REGS_PARM1(ctx), load(PT_REGS_PARM2(ctx), 0, 8), PT_REGS_PARM4(ctx));
}

int on_fault(struct pt_regs *ctx)
{
    u64 area = PT_REGS_PARM1(ctx), file = vm_area_struct_vm_file(area), index;

    if (!file || PT_REGS_PARM3(ctx) & SECOND_TRY)
        return 0;
    index = (PT_REGS_PARM2(ctx) - vm_area_struct_vm_start(area)) / PAGE_BYTES;
    index += vm_area_struct_vm_pgoff(area);
    return asked(file, FAULT, index, index + 1);
}

int on_readahead(struct pt_regs *ctx)
{
    u64 task = bpf_get_current_task();
    struct ask blank = {}, *ask = asks.lookup_or_try_init(&task, &blank);

    if (ask)
        ask->reading_ahead = 1;
    return 0;
}

int on_readahead_done(struct pt_regs *ctx)
{
    u64 task = bpf_get_current_task();
    struct ask *ask = asks.lookup(&task);

    if (ask)
        ask->reading_ahead = 0;
    return 0;
}

static __always_inline u64 end_of(u64 folio)
{
    return folio_index(folio) + FOLIO_PAGES(folio);
}

static __always_inline u64 within(u64 page, u64 first, u64 end)
{
    return page < first ? first : page > end ? end : page;
}

int on_add(struct bpf_raw_tracepoint_args *ctx)
{
    u64 folio = ctx->args[0], mapping = folio_mapping(folio), task = bpf_get_current_task();
    u64 first = folio_index(folio), end = end_of(folio), from = first, to = end;
    struct record record = {};
    struct ask *ask;

    if (!describe(&record, mapping))
        return 0;
    ask = asks.lookup(&task);
    if (ask && ask->reading_ahead) {
        from = within(ask->first, first, end);
        to = ask->mapping == mapping ? within(ask->end, from, end) : from;
    }
    /* A large folio may hold the pages that were asked for, with others on either side. */
    submit(&record, AHEAD, first, from);
    submit(&record, ADD, from, to);
    submit(&record, AHEAD, to, end);
    return 0;
}

int on_dirty(struct bpf_raw_tracepoint_args *ctx)
{
    u64 folio = ctx->args[0];
    struct record record = {};

    if (describe(&record, ctx->args[1]))
        submit(&record, DIRTY, folio_index(folio), end_of(folio));
    return 0;
}
