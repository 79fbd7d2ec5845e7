"""Hold a bundle's trainable weights, and convert them to and from the bundle format."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from appliance.core.arrays import Array
from appliance.language.pack import LanguagePack
from appliance.language.tagger import Tagger
from appliance.lexicon.bundle import Bundle, Policy
from appliance.lexicon.classifiers import Lexicon, Vocabulary
from appliance.storage.bundles import BundleFile, assemble_bundle, pack_bundle

# Fixed, because the exporter's defaults are newer than some runtimes on a Pi.
IR_VERSION, OPSET = 8, 17


@dataclass(frozen=True)
class Weights:
    """The contents of a bundle, with the classifiers as matrices."""

    vocabulary: Vocabulary
    words: Array  # [word, feature]
    relations: Array
    pack: LanguagePack | None = None
    tagger: Tagger = field(default_factory=Tagger)
    policy: Policy = field(default_factory=Policy)
    phrases: tuple[str, ...] = ()
    extras: dict[str, bytes] = field(default_factory=dict)  # parts that only training reads

    @classmethod
    def from_file(cls, file: BundleFile) -> "Weights":
        """Extract the weights from the bundle `file`."""
        words, relations = (
            numpy_helper.to_array(onnx.load_from_string(file.parts[name]).graph.initializer[0]).T
            for name in ("words.onnx", "relations.onnx")
        )
        bundle = file.bundle
        extras = {name: part for name, part in file.parts.items() if name.endswith(".jsonl")}
        return cls(
            bundle.lexicon.vocabulary,
            words,
            relations,
            bundle.pack,
            bundle.tagger,
            bundle.policy,
            bundle.phrases,
            extras,
        )

    def serialize_parts(self) -> dict[str, bytes]:
        """Return the contents of each bundle part, by name."""
        models = {"vocabulary": self.vocabulary, "tagger": self.tagger, "policy": self.policy}
        pack = {"pack.json": json.dumps(self.pack.to_stored()).encode()} if self.pack else {}
        return {
            "words.onnx": _create_linear_graph(self.words),
            "relations.onnx": _create_linear_graph(self.relations),
            "phrases.txt": "\n".join(self.phrases).encode(),
            **{f"{name}.json": model.model_dump_json().encode() for name, model in models.items()},
            **pack,
            **self.extras,
        }

    def to_bundle(self) -> Bundle:
        """Return the in-memory bundle that the games use."""
        return assemble_bundle(self.serialize_parts())

    @cached_property
    def lexicon(self) -> Lexicon:
        """The word and relation classifiers."""
        return Lexicon(self.vocabulary, _create_linear_graph(self.words), _create_linear_graph(self.relations))

    def serialize(self, provenance: dict[str, Any]) -> bytes:
        """Return the bytes of a bundle file with `provenance` in its manifest."""
        return pack_bundle(self.serialize_parts(), " ".join(self.vocabulary.words[:2]), provenance)


def _create_linear_graph(weights: Array) -> bytes:
    """Return an ONNX graph from features to logits for `weights` [classifier, feature]. It applies no sigmoid."""
    output_count, feature_count = weights.shape
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["features", "weights"], ["logits"])],
        "classifiers",
        [helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, ["count", feature_count])],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["count", output_count])],
        [numpy_helper.from_array(weights.T.astype(np.float32), "weights")],
    )
    model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)])
    return bytes(model.SerializeToString())
