"""The columns of a trace of kernel objects, and the decoder of the probe's records."""

from collections import defaultdict
from itertools import count

import numpy as np
import pyarrow as pa

KIND = "kobjects"
PAGE_BYTES = 4096
# In the order of enum lakeml_kind.
KINDS = ("application", "page", "journal", "inode", "dentry", "extent", "skb", "bio")
EVENTS = (
    *("alloc", "free", "tie", "touch", "open", "close"),
    *("read", "write", "fault", "send", "recv", "delete"),
)
# Records that update the decoder's state, and have no row of their own.
NOTICES = ("name", "unmap")
_LABELS = pa.dictionary(pa.int32(), pa.string())
SCHEMA = pa.schema(
    {"ts_ns": pa.int64(), "event": _LABELS, "kind": _LABELS}
    | dict.fromkeys(("object", "knode", "offset_bytes", "size_bytes", "pid"), pa.int64())
)
# The columns that only some events have.
OPTIONAL = ("kind", "object", "knode", "offset_bytes", "size_bytes")
_CODE = {name: code for code, name in enumerate((*EVENTS, *NOTICES))}
_NONE = -1
# An event, and its kind, object, knode, offset and size.
_Row = tuple[str, int, int, int, int, int]


class Decoder:
    """Turns records into rows. It replaces kernel addresses by numbers that are never reused."""

    def __init__(self) -> None:
        self._next_object, self._next_knode = count(), count()
        # By address: an object's number, kind and knode; an inode's number and knode.
        self._objects: dict[int, tuple[int, int, int]] = {}
        self._knodes: dict[int, tuple[int, int]] = {}
        # By address space and page: an object's number.
        self._pages: defaultdict[int, dict[int, int]] = defaultdict(dict)
        # By thread: its system call, and the objects of that call that have no knode yet.
        self._untied: dict[int, tuple[int, list[tuple[int, int]]]] = {}

    def _knode(self, inode: int, number: int) -> int:
        if inode and self._knodes.get(inode, (None,))[0] != number:
            self._knodes[inode] = number, next(self._next_knode)
        return self._knodes[inode][1] if inode else _NONE

    def _application_rows(self, event: str, space: int, start: int, size: int) -> list[_Row]:
        pages, first = self._pages[space], start // PAGE_BYTES
        if event == "unmap":
            span = range(first, first + size // PAGE_BYTES)
            gone = [page for page in min(span, pages, key=len) if page in span and page in pages]
            return [("free", 0, pages.pop(page), _NONE, _NONE, _NONE) for page in gone]
        if first in pages:
            return [("touch", 0, pages[first], _NONE, _NONE, _NONE)]
        pages[first] = next(self._next_object)
        return [("alloc", 0, pages[first], _NONE, _NONE, PAGE_BYTES)]

    def _rows(self, record: list[int]) -> list[_Row]:
        code, kind, address, inode, number, offset, size, thread, call = record
        event = (*EVENTS, *NOTICES)[code]
        if event in ("touch", "unmap"):
            return self._application_rows(event, inode, address, size)
        if event in ("free", "close"):
            if not (known := self._objects.pop(address, None)):
                return []
            return [(event, known[1], known[0], known[2], _NONE, _NONE)]
        knode, rows = self._knode(inode, number), []
        if self._untied.get(thread, (None,))[0] != call:
            self._untied[thread] = call, []
        untied = self._untied[thread][1]
        if event in ("name", "open"):
            rows = [("tie", old_kind, old, knode, _NONE, _NONE) for old, old_kind in untied]
            untied.clear()
        if event == "alloc":
            self._objects[address] = (new := next(self._next_object)), kind, knode
            untied += [(new, kind)] * bool(call and knode == _NONE)
            return [(event, kind, new, knode, offset, size)]
        if event == "open":
            self._objects[address] = _NONE, _NONE, knode
        elif event == "delete":
            del self._knodes[inode]
        return rows + [(event, _NONE, _NONE, knode, offset, size)] * (event != "name")

    def __call__(self, records: bytes) -> pa.Table:
        rows = [
            (ts, _CODE[event], *rest, pid)
            for ts, pid, *record in np.frombuffer(records, np.int64).reshape(-1, 11).tolist()
            for event, *rest in self._rows(record)
        ]
        raw = np.array(rows, np.int64).reshape(-1, len(SCHEMA)).T
        columns = {
            name: pa.array(values, mask=values == _NONE)
            for name, values in zip(SCHEMA.names, raw, strict=True)
        }
        for name, labels in (("event", EVENTS), ("kind", KINDS)):
            columns[name] = pa.DictionaryArray.from_arrays(columns[name].cast(pa.int32()), labels)
        return pa.table(columns, SCHEMA)
