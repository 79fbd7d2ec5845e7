"""Train the papers' own models, which reports use as baselines."""

from appliance.describe.installment import WEIGHTS_FILE
from appliance.storage.bundles import load_bundle
from regctl.training.papers import paper_policy
from regctl.training.papers.paper import train_paper_model
from regctl.training.release import english

SCENE_COUNT = 300  # from the English bundle's generator; more scenes do not improve this model
MIN_SCENE_COUNT = 12


def build_baseline_files(seed: int, size: float = 1.0) -> dict[str, bytes]:
    """Return the contents of each file, by its name in models/. `size` scales the amount of training data."""
    episodes = english.generate_episodes(seed, max(MIN_SCENE_COUNT, round(size * SCENE_COUNT)))
    provenance = {"method": "paper", "sources": ["rendered tables and a simulated speaker"], "episodes": len(episodes)}
    scene_count = max(MIN_SCENE_COUNT, round(size * paper_policy.SCENE_COUNT))
    return {
        "paper.bundle": train_paper_model(episodes).serialize(provenance | {"seed": seed}),
        WEIGHTS_FILE: paper_policy.serialize_policy_weights(
            paper_policy.train_paper_policy(load_bundle(None), seed, scene_count)
        ),
    }
