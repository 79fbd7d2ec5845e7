from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from harness import PIECES, SCENE, STAGE
from hypothesis import given
from hypothesis import strategies as st

from appliance.core.runtime import get_shipped_path
from appliance.core.scene import Scene, SceneObject
from appliance.core.strategy import Strategy
from appliance.describe.conventions import get_idiomatic_mask
from appliance.describe.describer import Describer
from appliance.describe.graph import EXTREME, ROOT
from appliance.describe.installment import FEATURES, TABLE_1, LinearPolicy, load_learned_weights
from appliance.language.words import tokenise
from appliance.lexicon.classifiers import Grounding
from appliance.lexicon.features import normalise_positions
from appliance.resolve.resolver import Resolver
from appliance.storage.bundles import load_bundle
from regctl.bench import algorithm_1
from regctl.evaluation import guide_strategies
from regctl.simulation import guide_rollouts
from regctl.simulation.ground_truth import GroundTruthTable
from regctl.simulation.listener import GradedListener
from regctl.simulation.mismatch import sample_pentomino_trial
from regctl.simulation.renderer import render_table
from regctl.simulation.searcher import SerialSearchListener
from regctl.simulation.trials import sample_everyday_trials, sample_pentomino_trials
from regctl.training.guide.listener_fitting import compute_outcome_probabilities, fit_policy_correction
from regctl.training.lexicon.roles import infer_tags_from_pack
from regctl.training.papers.paper_policy import train_paper_policy

SEEDS = st.integers(0, 10**6)


def create_describer(bundle, scene):
    return Describer(bundle, Grounding(bundle.lexicon, scene))


@given(SEEDS, st.integers(2, 7))
def test_shortest_path_costs_equal_those_of_algorithm_1(bundle, seed, count):
    scene_describer = create_describer(bundle, sample_pentomino_trial(np.random.default_rng(seed), count, 1).view)
    steps = algorithm_1.build_adjacency(scene_describer.graph, scene_describer.paper_costs)
    for target in range(len(scene_describer.graph.scene)):
        min_cost, nodes = algorithm_1.find_cheapest_path(steps, target)
        assert scene_describer.paper_paths.totals[target] == pytest.approx(min_cost)
        if np.isfinite(min_cost):
            assert sum(
                scene_describer.paper_costs[step] for step in scene_describer.paper_paths.get_path(target)
            ) == pytest.approx(min_cost)
            assert sum(steps[start][end] for start, end in pairwise((ROOT, *nodes))) == pytest.approx(min_cost)


@given(
    SEEDS, st.sampled_from([s for s in Strategy if s.uses_feedback]), st.lists(st.booleans(), min_size=13, max_size=13)
)
def test_any_answers_end_at_the_target_within_the_turns(bundle, seed, strategy, accepts):
    route = create_describer(bundle, sample_pentomino_trial(np.random.default_rng(seed), 9, 1).view).create_route(
        0, strategy
    )
    for accept in accepts[: route.policy.max_turns - 1]:
        route = route.apply_answer(accept and not route.is_final_step)  # accepting the target would end the route
    assert route.is_final_step
    assert route.apply_answer(False).is_exhausted


def test_a_reject_changes_the_words_or_the_route(bundle):
    for target in range(len(SCENE)):
        route, steps = create_describer(bundle, SCENE).create_route(target), []
        for _ in range(4):
            steps.append(route.step)
            route = route.apply_answer(False)
        assert len(set(steps)) == 4


def test_generated_names_resolve_to_their_objects(bundle):
    scene_describer, resolver = create_describer(bundle, SCENE), Resolver(bundle, SCENE)
    assert [
        resolver.resolve(tokenise(scene_describer.render_name(index))).posterior.argmax() for index in range(len(SCENE))
    ] == list(range(len(SCENE)))


@pytest.mark.parametrize("strategy", Strategy)
@pytest.mark.parametrize("count", [1, 2, 5])
def test_identical_objects_are_each_described(bundle, strategy, count):
    objects = tuple(
        SceneObject(index, 80 + 110 * index, 240, (205, 55, 50), {"X": 1.0}, {"area": 3000}) for index in range(count)
    )
    descriptions = [
        create_describer(bundle, Scene(640, 480, objects)).describe(index, strategy) for index in range(count)
    ]
    assert [description.steps[-1][0] for description in descriptions] == [(index,) for index in range(count)]
    if strategy in (Strategy.INSTALLMENT, Strategy.EPISODIC):
        assert len({description.text for description in descriptions}) == count


def test_the_papers_features_are_scaled_to_converge(bundle):
    route = create_describer(bundle, SCENE).create_route(3, Strategy.TABLE_1)
    _, features = LinearPolicy(route.graph, TABLE_1).list_actions(route.apply_answer(True))
    assert len(TABLE_1) == 22
    assert features.shape[1] == len(FEATURES)
    assert tuple(load_learned_weights()) == FEATURES
    assert 0 < np.linalg.norm(features, axis=1).max() <= 1


def compare_strategies(bundle, trials, listener_class, *strategies):
    rows = {
        str(strategy): guide_strategies.StrategyVariant(guide_rollouts.create_rollout(strategy))
        for strategy in strategies
    }
    return guide_strategies.compare_strategies(
        bundle, trials, [listener_class(seed) for seed in guide_rollouts.EVALUATION_LISTENER_SEEDS], rows
    )


@pytest.mark.slow
def test_the_planner_beats_working_baselines_on_unseen_simulated_listeners(bundle):
    report = compare_strategies(
        bundle, sample_pentomino_trials(np.random.default_rng(99), 25), GradedListener, *Strategy
    )
    for name in ("paper-installment", "paper-table-1"):
        assert report[name]["turns"] < 3
    assert report["paper-installment"]["found"] > 0.68
    assert min(row["found"] for row in report.values()) > 0.6
    (strongest,) = (row for row in report.values() if row.get("strongest_baseline"))
    assert strongest["found"] == max(report[name]["found"] for name in guide_strategies.BASELINE_STRATEGIES)
    ours = report["installment"]
    assert ours["lead"] == pytest.approx(ours["found"] - strongest["found"], abs=0.002)
    assert 0 < ours["lead_interval"][0] < ours["lead"] < ours["lead_interval"][1]
    assert ours["found"] > 0.8
    assert ours["turns"] < 2.5


@pytest.mark.parametrize("listener_class", [GradedListener, SerialSearchListener])
def test_a_row_does_not_depend_on_the_rows_before_it(bundle, listener_class):
    trials = sample_everyday_trials(np.random.default_rng(3), 4)
    alone = compare_strategies(bundle, trials, listener_class, Strategy.PAPER_INSTALLMENT)["paper-installment"]
    after = compare_strategies(bundle, trials, listener_class, Strategy.MINIMAL, Strategy.PAPER_INSTALLMENT)[
        "paper-installment"
    ]
    assert (alone["found"], alone["turns"]) == (after["found"], after["turns"])


def test_the_papers_episodic_model_uses_landmarks_for_everyday_objects(bundle):
    trials = sample_everyday_trials(np.random.default_rng(4), 6)
    wording = guide_strategies.compute_wording_statistics(bundle, trials)
    assert wording["paper-episodic"]["indirect"] > 0.45
    assert wording["minimal"]["descriptors"] > max(2.8, wording["paper-episodic"]["per_phrase"])
    noun = trials[0].nouns.labels[0]
    assert f" {noun}" in guide_rollouts.create_describer(bundle, trials[0]).describe(0, Strategy.EVERYTHING).text


def test_sarsa_learns_a_positive_target_weight(bundle):
    weights = train_paper_policy(bundle, seed=2, scene_count=12)
    assert weights["is_target"] > max(0, weights["links_to_target"], weights["is_group"])


RED, BLUE, GREEN = (205, 55, 50), (30, 100, 205), (60, 160, 80)
TRUE_TABLE = GroundTruthTable(
    np.array([(80, 90), (145, 90), (330, 240), (550, 90), (480, 400), (545, 400)]),
    np.array([RED, BLUE, GREEN, RED, GREEN, BLUE]),
    ("X", "I", "W", "apple", "Z", "I"),
    27,
    np.array([1, 1, 1, 1.5, 1, 1]),
)


@pytest.mark.parametrize("listener_class", [GradedListener, SerialSearchListener])
@pytest.mark.parametrize(
    ("phrase", "landmark", "expected"),
    [
        ("the red cross", (), (0,)),
        ("the green stairs", (), (2,)),
        ("the big red apple", (), (3,)),
        ("the blue bar at the bottom right", (), (5,)),
        ("the green piece furthest to the right", (), (4,)),
        ("the blue piece just right of it", (0,), (1,)),
        ("the blue piece just right of the green piece", (), (5,)),
        ("the pair of pieces at the top left", (), (0, 1)),
        ("the piece on the left of that group", (4, 5), (4,)),
        ("the yellow U", (), ()),
    ],
)
def test_most_simulated_listeners_resolve_each_kind_of_phrase(listener_class, phrase, landmark, expected):
    assert (
        sum(listener_class(seed).select_referent(TRUE_TABLE, phrase, landmark) == expected for seed in range(12)) >= 8
    )


def test_the_shipped_paper_bundle_resolves_shapes_and_relations():
    letters = [(100, 240, "X", RED), (180, 240, "T", RED), (260, 240, "I", BLUE), (340, 240, "T", RED)]
    objects = tuple(
        SceneObject(index, x, y, rgb, {kind: 1.0}, {"area": 2600}) for index, (x, y, kind, rgb) in enumerate(letters)
    )
    resolver = Resolver(load_bundle(get_shipped_path("paper.bundle")), Scene(640, 480, objects))
    expected = {"the red cross": 0, "the red one left of the blue bar": 1, "the red one right of the blue bar": 3}
    assert {text: resolver.resolve(tokenise(text)).posterior.argmax() for text in expected} == expected


def test_roles_come_from_the_pack_where_a_corpus_has_none(bundle):
    assert infer_tags_from_pack(bundle.pack, tokenise("the cross to the left of the bar")) == [0, 0, 1, 1, 1, 1, 2, 2]
    assert infer_tags_from_pack(bundle.pack, tokenise("the cross on the left")) == [0] * 5


def test_a_shape_that_all_objects_share_is_omitted(bundle, detector):
    angles = np.linspace(0, 2 * np.pi, 40)
    discs = [replace(piece, outline=1.4 * np.column_stack([np.cos(angles), np.sin(angles)])) for piece in PIECES]
    for pieces, is_expected in ((discs, False), ([*discs[:1], *PIECES[1:]], True)):
        scene_describer = create_describer(bundle, detector.detect_scene(render_table(STAGE, pieces)[0]))
        assert any("round" in scene_describer.render_name(index) for index in range(len(pieces))) == is_expected


def test_a_low_confidence_letter_is_omitted(bundle):
    uncertain = replace(SCENE.objects[4], shape={"N": 0.3, "Y": 0.28, "L": 0.2})
    scene = replace(SCENE, objects=(*SCENE.objects[:4], uncertain, *SCENE.objects[5:]))
    assert "purple piece" in create_describer(bundle, scene).describe(4, Strategy.INSTALLMENT).text


def test_the_very_top_describes_only_objects_near_the_top(bundle):
    heights = []
    for seed in range(20):
        scene = sample_pentomino_trial(np.random.default_rng(seed), 13, 1).view
        graph = create_describer(bundle, scene).graph
        arcs = np.flatnonzero(get_idiomatic_mask(graph).any(axis=1))
        top_arcs = [arc for arc in arcs if graph.arcs.kinds[arc] == EXTREME and graph.arcs.words[arc] == "top"]
        heights += normalise_positions(scene)[graph.arcs.nodes[top_arcs], 1].tolist()
    assert len(heights) >= 20
    assert max(heights) < -0.3


def test_recorded_answers_correct_the_listener_model(bundle):
    describer = create_describer(bundle, SCENE)
    listener_model, step = describer.listener_model, describer.create_route(4).step
    policy = fit_policy_correction(bundle.policy, [(listener_model.get_step_features(step, []), "reject")] * 300)
    taught = create_describer(replace(bundle, policy=policy), SCENE)
    assert taught.listener_model.predict_odds().correct[step] < 1 < listener_model.predict_odds().correct[step]
    assert taught.create_route(4).step != step


@pytest.mark.parametrize("outcome", ["wrong", "reject"])
def test_one_answer_barely_changes_the_listener_model(bundle, outcome):
    describer = create_describer(bundle, SCENE)
    listener_model, step = describer.listener_model, describer.create_route(4).step
    answers = [(listener_model.get_step_features(step, []), outcome)]
    before, after = (
        compute_outcome_probabilities(policy, answers)[0]
        for policy in (bundle.policy, fit_policy_correction(bundle.policy, answers))
    )
    assert 1 < after / before < 2.5
