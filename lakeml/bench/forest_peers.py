"""lleaves, TL2cgen and emlearn as baselines. Each compiles a forest's trees into code."""

import math
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from importlib import metadata
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np

from lakeml.bench.compiled_peer import NATIVE, CompiledPeer, compile_peer
from lakeml.bench.peer_trees import Tree, Trees, lightgbm_text, separate_trees
from lakeml.bench.workloads import Workload
from lakeml.errors import LakemlError
from lakeml.models.arrays import Floats
from lakeml.models.floating import FloatForest
from lakeml.runner.machine import processor
from lakeml.system.files import cached, digest, run_tool
from lakeml.ui.progress import note

# Writes a peer's code for some trees and calibration rows into a folder. Returns its files, and the
# C that makes peer_sums() of them.
Generate = Callable[[Trees, Floats, Path], tuple[list[Path], str]]

# Without blocks, the time that lleaves takes to compile a larger forest grows to many minutes.
_MAX_UNBLOCKED_SPLITS = 4000
_EACH_ROW = "for (; count; count--, rows += INPUTS, sums += OUTPUTS)"


def _adapter(declarations: str, body: str) -> str:
    signature = "void peer_sums(const double *rows, size_t count, double *sums)"
    return f'#include "peer.h"\n{declarations}\n{signature} {{ {body} }}\n'


def _lleaves(blocked: bool, forest: Trees, _: Floats, folder: Path) -> tuple[list[Path], str]:
    """Its manual advises blocks of trees for batches, none for single rows, and the small model."""
    text, code = folder / "model.txt", folder / "forest.o"
    text.write_text(lightgbm_text(forest))
    options: dict[str, object] = {"raw_score": True, "fcodemodel": "small"}
    options |= {} if blocked else {"fblocksize": len(forest.trees)}
    # In a process of its own, because LLVM ends the process when it fails.
    script = f"import lleaves; lleaves.Model({text.name!r}).compile({code.name!r}, **{options})"
    run_tool(sys.executable, "-c", script, failure="it fails to compile this forest", cwd=folder)
    declaration = "void forest_root(const double *, double *, int, int);"
    return [code], _adapter(declaration, "forest_root(rows, sums, 0, count);")


def _add_tree(builder: Any, tree: Tree) -> None:
    def key(child: int) -> int:
        return child if child >= 0 else len(tree.splits) + ~child

    builder.start_tree()
    for index, split in enumerate(tree.splits):
        builder.start_node(index)
        left, right = map(key, split.children)
        sides = {"left_child_key": left, "right_child_key": right}
        sides["default_left"] = not split.missing_right
        if split.categories is None:
            builder.numerical_test(split.input, split.threshold, opname="<=", **sides)
        else:
            builder.categorical_test(
                split.input, category_list=split.categories, category_list_right_child=True, **sides
            )
        builder.end_node()
    for index, leaf in enumerate(tree.leaves):
        builder.start_node(key(~index))
        builder.leaf(leaf.tolist() if len(leaf) > 1 else float(leaf[0]))
        builder.end_node()
    builder.end_tree()


def _treelite_model(forest: Trees) -> Any:
    from treelite import model_builder

    task = "kMultiClf" if forest.outputs > 1 else "kRegressor"
    classes = [tree.output if forest.width == 1 else -1 for tree in forest.trees]
    builder = model_builder.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=model_builder.Metadata(
            forest.inputs, task, False, 1, [forest.outputs], (1, forest.width)
        ),
        tree_annotation=model_builder.TreeAnnotation(len(classes), [0] * len(classes), classes),
        postprocessor=model_builder.PostProcessorFunc(
            "identity_multiclass" if forest.outputs > 1 else "identity"
        ),
        base_scores=[0.0] * forest.outputs,
    )
    for tree in forest.trees:
        _add_tree(builder, tree)
    return builder.commit()


def _tl2cgen(quantize: bool, forest: Trees, rows: Floats, folder: Path) -> tuple[list[Path], str]:
    """The calibration rows tell it which way each branch usually goes."""
    import tl2cgen

    model, counts = _treelite_model(forest), folder / "branches.json"
    tl2cgen.annotate_branch(model, tl2cgen.DMatrix(rows, dtype="float64"), counts, nthread=1)
    tl2cgen.generate_c_code(model, folder, {"annotate_in": counts, "quantize": int(quantize)})
    # Quantizing overwrites the row, so it needs a copy.
    copy = "union Entry row[INPUTS]; memcpy(row, rows, sizeof(row));"
    row = copy if quantize else "union Entry *row = (void *)rows;"
    body = (
        f"{_EACH_ROW} {{ {row} memset(sums, 0, OUTPUTS * sizeof(*sums)); predict(row, 1, sums); }}"
    )
    return sorted(folder.glob("*.c")), _adapter('#include "header.h"', body)


def _emlearn_forest(trees: list[Tree]) -> tuple[list[list[Any]], list[int], list[Floats]]:
    """Return emlearn's nodes, roots and leaves. It goes left below a threshold, and not at it."""
    nodes: list[list[Any]] = []
    roots, leaves = [], list[Floats]()
    for tree in trees:
        first_node, first_leaf = len(nodes), len(leaves)
        roots.append(first_node if tree.splits else ~first_leaf)
        for split in tree.splits:
            children = [at + first_node if at >= 0 else at - first_leaf for at in split.children]
            nodes.append([split.input, math.nextafter(split.threshold, math.inf), *children])
        leaves += tree.leaves
    return nodes, roots, leaves


def _emlearn(forest: Trees, _: Floats, folder: Path) -> tuple[list[Path], str]:
    """It takes no boosted trees, so its generator gets them as a random forest, which averages."""
    if forest.meets_missing or any(split.categories is not None for split in forest.splits):
        raise LakemlError("it has neither categorical splits nor missing values")
    # Importing it makes NumPy raise on every underflow, until this block ends.
    with np.errstate():
        from emlearn.trees import generate_c_inlined

    generate = partial(generate_c_inlined, n_features=forest.inputs, dtype="double")
    if forest.width > 1:
        # Its classifiers have a byte for each class in a leaf.
        nodes, roots, leaves = _emlearn_forest(forest.trees)
        levels = np.round((np.array(leaves) - np.min(leaves)) * 255 / (np.ptp(leaves) or 1))
        code = generate((nodes, roots, levels), "all", n_classes=forest.outputs, leaf_bits=8)
        unit, low = float(np.ptp(leaves)) * len(roots), float(np.min(leaves)) * len(roots)
        body = "float votes[OUTPUTS]; all_predict_proba(rows, INPUTS, votes, OUTPUTS);"
        body += f"for (int j = 0; j < OUTPUTS; j++) sums[j] = votes[j] * {unit} + {low};"
        return [], _adapter(code, f"{_EACH_ROW} {{ {body} }}")
    code = body = ""
    for output in range(forest.outputs):
        nodes, roots, leaves = _emlearn_forest([t for t in forest.trees if t.output == output])
        # It writes a leaf with six decimals, so the largest is scaled to 1,000.
        unit = float(np.abs(leaves).max()) / 1000 or 1
        scaled = (nodes, roots, np.ravel(leaves) / unit)
        code += generate(scaled, f"output{output}", classifier=False, leaf_bits=32)
        body += f"sums[{output}] = output{output}_predict(rows, INPUTS) * {unit * len(roots)};"
    return [], _adapter(code, f"{_EACH_ROW} {{ {body} }}")


# Each peer is a package of that name, and has these variants.
PEERS: dict[str, dict[str, Generate]] = {
    "lleaves": {"in blocks": partial(_lleaves, True), "whole": partial(_lleaves, False)},
    "tl2cgen": {"float": partial(_tl2cgen, False), "quantized": partial(_tl2cgen, True)},
    "emlearn": {"inline": _emlearn},
}


@contextmanager
def _as_third_party() -> Iterator[None]:
    """Silence a peer's generator, and turn whatever it raises into a reason to leave it out."""
    stderr = os.dup(2)
    try:
        # TL2cgen's C++ warns of Treelite's version for every model.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        with redirect_stdout(StringIO()):
            yield
    except LakemlError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise LakemlError(f"it fails with {type(error).__name__}: {reason}") from error
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def _library(peer: str, variant: str, forest: Trees, calibration: Floats) -> Path:
    """Compile one variant of a peer into the cache, unless it is there."""

    def build(folder: Path) -> None:
        (work := folder / "source").mkdir()
        with _as_third_party():
            sources, adapter = PEERS[peer][variant](forest, calibration, work)
        (work / "adapter.c").write_text(adapter)
        sources.append(work / "adapter.c")
        compile_peer(folder / "peer.so", sources, forest.inputs, forest.outputs)
        shutil.rmtree(work)

    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        subject = (repr(forest), calibration.tobytes().hex())
    own = [*Path(__file__).parent.glob("*peer*.py"), *NATIVE.iterdir()]
    key = digest(own, *subject, variant, metadata.version(peer), _cpu())
    return cached(f"bench/{peer}-{key}", build) / "peer.so"


def _cpu() -> str:
    """Return what tells this CPU from one that could not run code that is built for it."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return processor()[0] + next((x for x in lines if x.startswith(("flags", "Features"))), "")


def forest_peers(
    workload: Workload, forest: FloatForest, show: Callable[[str], None]
) -> dict[tuple[str, str], CompiledPeer]:
    """Return the variants of each peer that can run the forest. Any other peer gets a note."""
    rows, head = workload.rows, workload.model.parts.integer.head
    try:
        if not shutil.which("gcc"):
            raise LakemlError("install gcc to compile them")
        trees = separate_trees(forest, rows)
    except LakemlError as error:
        note(f"Leaving out {', '.join(PEERS)}: {error}")
        return {}
    runtimes = {}
    for peer, variants in PEERS.items():
        try:
            for variant in variants:
                if variant == "whole" and len(trees.splits) > _MAX_UNBLOCKED_SPLITS:
                    continue
                show(f"compiling {peer}, {variant}")
                library = _library(peer, variant, trees, workload.calibration)
                runtimes[peer, variant] = CompiledPeer(library, rows, forest.base, head)
        except metadata.PackageNotFoundError:
            note(f"Leaving out {peer}: install lakeml with its `bench` extra")
        except LakemlError as error:
            note(f"Leaving out {peer}: {error}")
    return runtimes
