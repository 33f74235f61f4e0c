"""Has Treelite parse a LightGBM or XGBoost model. Also a program that does so for standard input.

Treelite's parsers trust their input: on a damaged file they can crash, hang, or take all memory.
"""

import io
import resource
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np

HEADER_FIELDS = ("class_id", "base_scores", "average_tree_output", "leaf_vector_shape")
TREE_FIELDS = (
    *("node_type", "cleft", "cright", "split_index", "default_left", "threshold", "leaf_value"),
    *("leaf_vector", "leaf_vector_begin", "category_list_right_child", "category_list"),
    *("category_list_begin", "category_list_end"),
)
# The exit status for a model that Treelite refuses. Its reason is then the output.
REFUSED = 3
# The memory that parsing may take: this much, and this many times the model's size.
_BASE_BYTES, _BYTES_EACH = 256 << 20, 32


def parse(library: str, text: bytes) -> dict[str, np.ndarray]:
    """Return the header's fields, and each of the trees' fields joined, with their ``sizes``."""
    from treelite import frontend

    model: Any
    if library == "XGBoost":
        model = frontend.from_xgboost_json(text, allow_unknown_field=True)
    else:
        with NamedTemporaryFile() as file:
            Path(file.name).write_bytes(text)
            model = frontend.load_lightgbm_model(file.name)
    header = model.get_header_accessor()
    arrays = {name: np.array(header.get_field(name)) for name in HEADER_FIELDS}
    trees = [model.get_tree_accessor(index) for index in range(model.num_tree)]
    fields = [[tree.get_field(name) for tree in trees] for name in TREE_FIELDS]
    arrays |= {name: np.concatenate(parts) for name, parts in zip(TREE_FIELDS, fields, strict=True)}
    return arrays | {"sizes": np.array([[len(part) for part in parts] for parts in fields])}


def main() -> int:
    import treelite

    text, output = sys.stdin.buffer.read(), sys.stdout.buffer
    sys.stdout = sys.stderr  # Treelite prints its log.
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limit, most = in_use + _BASE_BYTES + _BYTES_EACH * len(text), resource.RLIM_INFINITY
    if resource.getrlimit(resource.RLIMIT_AS)[0] == most:
        resource.setrlimit(resource.RLIMIT_AS, (limit, most))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        arrays: dict[str, Any] = parse(sys.argv[1], text)
    except treelite.TreeliteError as error:
        output.write(str(error).encode())
        return REFUSED
    np.savez(archive := io.BytesIO(), **arrays)
    output.write(archive.getvalue())
    output.flush()
    return 0


if __name__ == "__main__":
    sys.exit(main())
