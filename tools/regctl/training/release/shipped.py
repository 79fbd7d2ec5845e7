"""Build the shipped bundle and its baselines from a seed."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from appliance.core.files import write_atomically
from appliance.language.pack import LanguagePack
from regctl.training.bundle.checks import MAX_CHECKS, replace_checks
from regctl.training.guide.policy import train_policy
from regctl.training.lexicon.fitting import create_empty_weights, train_words
from regctl.training.lexicon.holdout import compute_hits
from regctl.training.quality.gate import GateResult
from regctl.training.release import english
from regctl.training.release.baselines import build_baseline_files

POLICY_SCENE_COUNT = 4000


def build_shipped_bundle(seed: int, size: float = 1.0) -> bytes:
    """Return the bytes of the English bundle. `size` scales the amount of training data."""
    generated = english.generate_episodes(seed, max(12, int(size * english.SCENE_COUNT)))
    order = np.random.default_rng(seed).permutation(len(generated))
    checks = [generated[index] for index in order[:MAX_CHECKS]]
    episodes = [generated[index] for index in np.sort(order[MAX_CHECKS:])]
    weights = train_words(
        episodes, create_empty_weights("en", LanguagePack.load_shipped("en")), english.create_training_config()
    )
    weights = replace(weights, phrases=english.generate_asr_phrases(seed, episodes, weights.vocabulary.words))
    policy, curves = train_policy(weights.to_bundle(), seed, max(10, int(size * POLICY_SCENE_COUNT)))
    weights = replace_checks(replace(weights, policy=policy), checks)
    provenance = {"sources": ["rendered tables and a simulated speaker"], "seed": seed, "episodes": len(episodes)}
    gate = GateResult(scores={"checks": round(float(compute_hits(weights.to_bundle(), checks).mean()), 3)})
    return weights.serialize({"method": "joint", **provenance, "gate": gate.model_dump(), "learning_curves": curves})


def rebuild_models(part: str, output_directory: Path, seed: int, size: float) -> list[Path]:
    """Write the English bundle (`part` "words") or the papers' models ("paper"), and return the written paths."""
    files = (
        build_baseline_files(seed, size) if part == "paper" else {"english.bundle": build_shipped_bundle(seed, size)}
    )
    for name, content in files.items():
        write_atomically(output_directory / name, content)
    return [output_directory / name for name in files]
