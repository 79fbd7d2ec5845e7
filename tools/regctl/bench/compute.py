"""The benchmarks without audio: one word's belief update, the episodic search, and vision."""

import importlib.util
import time
from collections.abc import Callable

import numpy as np

from appliance.core.scene import PENTOMINO_LETTERS, Scene, SceneObject
from appliance.describe.describer import Describer
from appliance.describe.episodic import ShortestPaths
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.classifiers import Grounding
from appliance.lexicon.features import stack_features
from appliance.lexicon.paper_features import compute_paper_object_features
from appliance.resolve.resolver import Resolver
from appliance.vision.detector import Detector
from appliance.vision.motion import MotionGate
from regctl.bench import algorithm_1
from regctl.simulation.layout import PIECE_COLOURS, lay_out_pentominoes
from regctl.simulation.renderer import render_table
from regctl.simulation.tabletop import create_plain_environment

SEED = 2027
GRID_CELL_PIXELS = 85
SIMPLE_DESCRIPTIONS = (
    "the small red cross",
    "the light blue bar on the left",
    "a green zigzag at the top right",
    "the big yellow piece",
)
RELATIONAL_DESCRIPTIONS = (
    "the leftmost green piece between the red cross and the blue bar above the second yellow one from the top",
)

BenchmarkResults = dict[str, dict[str, float]]


def measure_median_ms(function: Callable[[], object], repeat_count: int) -> float:
    """Call `function` `repeat_count` times, and return the median wall time in milliseconds."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return round(1000 * float(np.median(durations)), 4)


def create_description(word_count: int) -> str:
    """Return a relational description of `word_count` words."""
    return " ".join(np.resize(f"{RELATIONAL_DESCRIPTIONS[0]} and".split(), word_count))


def create_grid_scene(object_count: int, seed: int) -> Scene:
    """Return a scene of `object_count` random pentominoes on a jittered grid."""
    rng, side = np.random.default_rng([SEED, seed]), int(np.ceil(np.sqrt(object_count)))
    cells = np.array(np.divmod(np.arange(object_count), side)).T
    points = (cells + 0.5 + rng.uniform(-0.25, 0.25, (object_count, 2))) * GRID_CELL_PIXELS
    objects = [
        SceneObject(
            index,
            x,
            y,
            tuple(rng.choice(PIECE_COLOURS) * 255),
            {str(rng.choice(list(PENTOMINO_LETTERS))): 0.98},
            {"area": 2600},
        )
        for index, (x, y) in enumerate(points.tolist())
    ]
    return Scene(GRID_CELL_PIXELS * side, GRID_CELL_PIXELS * side, tuple(objects))


def _time_each_word(bundle: Bundle, object_count: int, texts: tuple[str, ...]) -> list[float]:
    """Return the median milliseconds for each word of `texts`. Each text gets a new resolver, so no cache is warm."""
    durations = []
    for seed in range(30 if object_count < 100 else 3):
        for text in texts:
            resolver = Resolver(bundle, create_grid_scene(object_count, seed))
            resolver.grounding.compute_relation_truth(["near"])  # the appliance computes this during grounding
            durations.append([measure_median_ms(lambda: resolver.add_word(word), 1) for word in text.split()])  # noqa: B023
    return [float(ms) for index in range(len(texts)) for ms in np.median(durations[index :: len(texts)], axis=0)]


def benchmark_word(bundle: Bundle) -> BenchmarkResults:
    """Time one word's belief update, and scikit-learn's `predict_proba` as the baseline if it is installed."""
    results = {
        "word": {"median_ms": round(float(np.mean(_time_each_word(bundle, 36, SIMPLE_DESCRIPTIONS))), 4)},
        "word, slowest of a long relational phrase": {
            "median_ms": max(_time_each_word(bundle, 36, RELATIONAL_DESCRIPTIONS))
        },
        "word, the same at 360 objects": {"median_ms": max(_time_each_word(bundle, 360, RELATIONAL_DESCRIPTIONS))},
    }
    if importlib.util.find_spec("sklearn"):
        from sklearn.linear_model import LogisticRegression

        features = compute_paper_object_features(create_grid_scene(36, 0))
        feature_matrix = stack_features(features, list(features))
        model = LogisticRegression(max_iter=500).fit(
            feature_matrix, feature_matrix[:, 1] > np.median(feature_matrix[:, 1])
        )
        results["word, scikit-learn"] = {
            "median_ms": measure_median_ms(lambda: model.predict_proba(feature_matrix), 1000)
        }
    return results


def benchmark_episodic(bundle: Bundle) -> BenchmarkResults:
    """Time the search for a path to every object, and Algorithm 1 as the baseline."""
    results: BenchmarkResults = {}
    for object_count, scene_count, name in ((36, 5, "episodic"), (360, 1, "episodic at 360 objects")):
        runs = [_time_episodic_search(bundle, create_grid_scene(object_count, seed)) for seed in range(scene_count)]
        for row in runs[0]:
            results[name + row] = {"median_ms": round(float(np.median([run[row] for run in runs])), 3)}
    return results


def _time_episodic_search(bundle: Bundle, scene: Scene) -> dict[str, float]:
    """Return the milliseconds to find a path to every object, by the suffix of each row's name.

    Both searches get the same prebuilt graph and the product's costs. These favour Algorithm 1: every object
    has a direct description that bounds its search, and building its adjacency lists is not timed.
    """
    grounding, targets = Grounding(bundle.lexicon, scene), range(len(scene))
    describer = Describer(bundle, grounding)
    graph, costs = describer.graph, describer.listener_model.predict_odds().compute_costs(feedback=False)
    steps = algorithm_1.build_adjacency(graph, costs)

    def find_all_paths(paths: ShortestPaths) -> object:
        return [paths.get_path(target) for target in targets]

    return {
        ", with building the graph": measure_median_ms(lambda: find_all_paths(Describer(bundle, grounding).paths), 3),
        "": measure_median_ms(lambda: find_all_paths(ShortestPaths(graph, costs)), 20),
        ", Algorithm 1": measure_median_ms(
            lambda: [algorithm_1.find_cheapest_path(steps, target) for target in targets], 10
        ),
    }


def benchmark_vision() -> BenchmarkResults:
    """Time the detector on one frame, and the motion gate on an unchanged frame."""
    pieces = lay_out_pentominoes(np.random.default_rng(SEED), (480, 640), 36, 0.2)
    frame = render_table(create_plain_environment((480, 640)), pieces)[0]
    detector, motion_gate = Detector(), MotionGate()
    return {
        "vision, a frame to a scene": {"median_ms": measure_median_ms(lambda: detector.detect_scene(frame), 20)},
        "vision, an unchanged frame": {
            "median_ms": measure_median_ms(lambda: motion_gate.should_run_detector(frame, 0, force=False), 200)
        },
    }
