"""The cleanup passes, in order, with a record of what each changed."""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common

from trtflow.errors import StageError, TrtflowError, summary_of
from trtflow.graph import branches, interface
from trtflow.graph.booleans import widen_booleans
from trtflow.graph.casts import merge_cast_pairs
from trtflow.graph.checking import check
from trtflow.graph.cutting import cut
from trtflow.graph.doubles import narrow_doubles
from trtflow.graph.folding import fold_constants
from trtflow.graph.fusions import FIRST_OPSET
from trtflow.graph.fusions.attention import fuse_attention
from trtflow.graph.fusions.gelu import fuse_gelu
from trtflow.graph.fusions.normalization import fuse_normalization
from trtflow.graph.idle_masks import drop_idle_masks
from trtflow.graph.integers import widen_integers
from trtflow.graph.nodes import values_in
from trtflow.graph.normal_form import lift_constants, name_uniquely, normalize, remove_dead_nodes
from trtflow.graph.opsets import convert_opset
from trtflow.graph.preprocessing import Folding, fold_preprocessing
from trtflow.graph.rewrites import FUSION_NEEDED
from trtflow.graph.rewrites.convolutions import fold_stem, multiply_patches
from trtflow.graph.rewrites.sequence_first import put_sequence_first
from trtflow.graph.rewrites.tanh_gelu import approximate_gelu
from trtflow.graph.selections import select_early
from trtflow.graph.shapes import infer_shapes
from trtflow.graph.signals import complete_signals
from trtflow.graph.simplifying import simplify
from trtflow.graph.transposes import merge_transposes
from trtflow.signature import SOURCE_MODULE, Profile

_MOST_ROUNDS = 4
"""A bound keeps the time linear. Real graphs settle in two."""
_LONGEST_SHARED_CONSTANT = 64
_FUSIONS = {"gelu": fuse_gelu, "normalization": fuse_normalization, "attention": fuse_attention}
"""Attention comes last, or it would take the last factor of a GELU for its own scale."""
_REWRITES = {
    "stem": fold_stem,
    "patches": multiply_patches,
    "tanh_gelu": approximate_gelu,
    "sequence_first": put_sequence_first,
}


def _operators(nodes: list[ir.Node]) -> Counter[str]:
    return Counter(node.op_type for node in nodes)


def _inherit_modules(before: list[ir.Node], modules: dict[str | None, str], after: list[ir.Node]) -> None:
    """A new node belongs to the module that made its result before, or else to that of its first reader."""
    old = set(before)
    for node in reversed(after):
        if node not in old and SOURCE_MODULE not in node.metadata_props:
            found = [modules.get(value.name) for value in node.outputs]
            found += [reader.metadata_props.get(SOURCE_MODULE) for v in node.outputs for reader, _ in v.uses()]
            found += [modules.get(value.name) for value in node.inputs if value]
            if module := next(filter(None, found), None):
                node.metadata_props[SOURCE_MODULE] = module


def _merge_duplicates(model: ir.Model) -> None:
    lift_constants(model)
    common.DeduplicateInitializersPass(_LONGEST_SHARED_CONSTANT)(model)
    # The library would take two draws of a Bernoulli for one.
    if all(node.op_type != "Bernoulli" for node in model.graph):
        common.CommonSubexpressionEliminationPass()(model)


def _raise_opset(model: ir.Model, kinds: Collection[str]) -> str | None:
    needed = max(FIRST_OPSET[kind] for kind in kinds)
    way_out = f"cleanup.fuse needs that opset: export the model at opset {needed}, or do without fusions."
    return convert_opset(model, needed, way_out) if model.opset_imports[""] < needed else None


def _tidy(model: ir.Model) -> None:
    common.OutputFixPass()(model)
    common.RemoveUnusedOpsetsPass()(model)
    name_uniquely(model)
    for graph in model.graphs():
        for holder in (*graph, *values_in(graph)):
            for key in [key for key in holder.metadata_props if key.startswith("pkg.onnxscript")]:
                del holder.metadata_props[key]


class Cleaner:
    """Changes `model` in place: first `reshape`, then `clean`."""

    def __init__(self, model: ir.Model, progress: Callable[[str], None]) -> None:
        self._model, self._progress = model, progress
        self._changes: dict[str, Counter[str]] = {}
        self._notes: dict[str, str] = {}
        self._places: dict[str, int] = {}

    @property
    def record(self) -> list[dict[str, Any]]:
        """For each pass that changed something, the operators that it removed and added in all."""
        return [
            {"pass": name, "removed": dict(-change), "added": dict(+change), "note": self._notes.get(name)}
            | ({"places": self._places[name]} if name in self._places else {})
            for name, change in self._changes.items()
            if any(change.values()) or name in self._notes
        ]

    def _run(self, name: str, apply: Callable[[ir.Model], str | None], *, sweep: bool = False) -> bool:
        """Returns whether the pass changed anything. With `sweep`, the nodes that it leaves dead count as its own."""
        self._progress(name)
        before = list(self._model.graph.all_nodes())
        modules = {v.name: m for node in before if (m := node.metadata_props.get(SOURCE_MODULE)) for v in node.outputs}
        counted = _operators(before)
        try:
            note = apply(self._model)
            if sweep:
                remove_dead_nodes(self._model)
        except (TrtflowError, MemoryError, OSError):
            raise
        except Exception as error:
            raise StageError(f"the cleanup pass `{name}` broke: {summary_of(error.__cause__ or error)}") from error
        after = list(self._model.graph.all_nodes())
        _inherit_modules(before, modules, after)
        change = _operators(after)
        change.subtract(counted)
        self._changes.setdefault(name, Counter()).update(change)
        if note:
            self._notes[name] = note
        return bool(note) or any(change.values())

    def reshape(self, inputs: Sequence[str] = (), outputs: Sequence[str] = (), hook: str | None = None) -> None:
        """Cuts and edits. Until then, every tensor has the name that the exporter gave it."""
        self._run("inline functions and constants", normalize)
        self._run("check the exported graph", lambda model: check(model, with_shapes=False))
        self._run("infer shapes", infer_shapes)
        self._run("complete STFT signals", complete_signals)
        self._run("widen booleans", widen_booleans)
        if inputs or outputs:
            self._run("cut", lambda model: cut(model, inputs, outputs))
        if hook:
            from trtflow.graph.editing import edit

            self._run("edit", lambda model: edit(model, hook))
        key = "cleanup.edit" if hook else "cleanup.cut" if inputs or outputs else "outputs"
        interface.refuse_inputs_as_outputs(self._model, key)

    def take_pixels(self, folding: Folding) -> None:
        """Between `reshape` and `clean`."""
        self._run("fold preprocessing", lambda model: fold_preprocessing(model, folding))
        self._run("name nodes", name_uniquely)
        self._run("infer shapes", infer_shapes)

    def clean(
        self,
        opset: int | None = None,
        profiles: Sequence[Profile] = (),
        fuse: Collection[str] = (),
        rewrite: Collection[str] = (),
    ) -> None:
        """Keeps the names and types of inputs and outputs. With `profiles`, the result holds only within those."""
        promised = interface.names_and_types(self._model)
        self._run("remove dead nodes", remove_dead_nodes)
        self._run("convert the opset", lambda model: convert_opset(model, opset))
        self._settle(profiles)
        self._run("infer shapes", infer_shapes)
        narrowed = self._run("float64 to float32", narrow_doubles, sweep=True)
        if self._run("widen small integers", widen_integers, sweep=True) or narrowed:
            self._run("name nodes", name_uniquely)
            self._settle(profiles)
        self._run("drop masks that mask nothing", drop_idle_masks, sweep=True)
        self._run("select tokens early", select_early)
        if any(node.op_type == "Identity" for node in self._model.graph):
            self._run("name nodes", name_uniquely)
            self._run("fold constants", lambda model: fold_constants(model, profiles), sweep=True)
        if fuse := {*fuse, *filter(None, map(FUSION_NEEDED.get, rewrite))}:
            self._run("raise the opset for fusions", lambda model: _raise_opset(model, fuse))
            self._speed_up({f"fuse {kind}": _FUSIONS[kind] for kind in _FUSIONS if kind in fuse}, "fused", profiles)
        if rewrite:
            passes = {f"rewrite {kind}": _REWRITES[kind] for kind in _REWRITES if kind in rewrite}
            self._speed_up(passes, "rewritten", profiles)
        self._run("merge duplicates", _merge_duplicates, sweep=True)
        self._run("name nodes", _tidy)
        self._run("check the result", check)
        if (found := interface.names_and_types(self._model)) != promised:
            raise StageError(f"cleanup changed the graph's inputs or outputs from {promised} to {found}")

    def _speed_up(
        self, passes: Mapping[str, Callable[[ir.Model], int]], done: str, profiles: Sequence[Profile]
    ) -> None:
        self._run("infer shapes", infer_shapes)
        for name, change in passes.items():
            self._run(name, functools.partial(self._counting, name, change, done), sweep=True)
        self._run("name nodes", name_uniquely)
        self._run("infer shapes", infer_shapes)
        self._settle(profiles)

    def _counting(self, name: str, change: Callable[[ir.Model], int], done: str, model: ir.Model) -> str:
        self._places[name] = change(model)
        return f"{self._places[name]} {done}"

    def _settle(self, profiles: Sequence[Profile]) -> None:
        rewrites: dict[str, Callable[[ir.Model], None]] = {
            "merge Cast pairs": merge_cast_pairs,
            "merge Transposes": merge_transposes,
            "simplify": simplify,
            "bypass Ifs that only squeeze": branches.bypass_squeezing_ifs,
        }
        for remaining in reversed(range(_MOST_ROUNDS)):
            self._run("fold constants", lambda model: fold_constants(model, profiles), sweep=True)
            if not remaining or not sum(self._run(name, apply, sweep=True) for name, apply in rewrites.items()):
                return
