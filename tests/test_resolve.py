"""Reference resolution of typed descriptions on synthetic scenes."""

from dataclasses import replace

import numpy as np
import pytest
from harness import PIECES, SCENE, STAGE
from hypothesis import given
from hypothesis import strategies as st

from appliance.core.scene import Scene, SceneObject
from appliance.language.words import tokenise
from appliance.resolve.resolver import Resolver
from appliance.vision.detector import find_object_at
from regctl.simulation.renderer import render_table

# The table:  0 red X     1 blue I    2 yellow U  3 green T
#             4 purple N  5 orange L  6 red X     7 blue V
#             8 green W   9 pink P   10 grey Z   11 yellow U
EXPECTED_TARGETS = {
    "The PURPLE one, please!": 4,
    "um, could you pick up the, er, staircase": 8,
    "the blue eye": 1,
    "I think it's the yellow you at the top": 2,
    "the yellow C-shaped piece at the bottom": 11,
    "the blue corner": 7,
    "the greenish one in the top right corner": 3,
    "the leftmost green one": 8,
    "the second blue piece from the left": 7,
    "the yellow one closest to me": 11,
    "the yellow one closest to you": 2,
    "the yellow one furthest from you": 11,
    "the green one on your left": 3,
    "the green one on the left": 8,
    "from your point of view, the green one on the left": 3,
    "the cross above the purple one": 0,
    "the cross right next to the orange L": 6,
    "the piece to the left of the pink one": 8,
    "the one between the purple piece and the red cross": 5,
    "the red one nearest to the grey one": 6,
    "the red one furthest from the grey one": 0,
    "the cross with a yellow U above it": 6,
    "the cross. Below it is a purple piece": 0,
    "below the blue corner, the yellow one": 11,
    "the yellow piece next to the blue one above the orange L": 2,
    "the red one next to the purple one and the blue bar": 0,
    "see the pink one? take the piece above it": 5,
    "the blue one but not the bar": 7,
    "the cross that isn't in the top left": 6,
    "the red, no, the grey one": 10,
    "the green one on the left, sorry, on the right": 3,
    "the pink one, scratch that, the orange one": 5,
    "the lovely purple one": 4,
    "the violet piece": 4,
    "the one closest to purple": 4,
    "it's yellow. It's next to the grey one": 11,
    "the green one at the top of the table": 3,
    "of the two red crosses, the one further away": 0,
    "not the cross in the middle but the other red one": 0,
    "the blue one, no not that one, the one on the right": 7,
    "the blue one second from the left, no, the left one": 1,
    "the yellow one below and to the right of the red cross": 11,
    "the green one with an orange piece above it and to the right": 8,
    "there is a pink one with an orange one above it. Take that orange one": 5,
    "there is a grey piece. Pick up the red one above that grey piece": 6,
    "the furthest green one on the left": 8,
}
WORDS = sorted(
    {word for text in EXPECTED_TARGETS for word in tokenise(text)} | {"three", "middle", "or", "[unk]", "zq"}
)
TEXTS = st.lists(st.sampled_from(WORDS), max_size=30)


@pytest.mark.parametrize(("text", "target"), EXPECTED_TARGETS.items())
def test_descriptions_resolve_to_their_targets(bundle, text, target):
    assert Resolver(bundle, SCENE).resolve(tokenise(text)).posterior.argmax() == target


def test_shades_and_groups(bundle):
    blues = [(20, 45, 130), (130, 185, 240), (200, 50, 45)]
    scene = Scene(640, 480, tuple(SceneObject(index, 100 + 200 * index, 240, rgb) for index, rgb in enumerate(blues)))
    resolve = Resolver(bundle, scene).resolve
    assert [resolve(tokenise(text)).posterior.argmax() for text in ("light blue", "the darker blue", "not blue")] == [
        1,
        0,
        2,
    ]
    positions = [(80, 80), (125, 85), (170, 90), (330, 250), (560, 100), (520, 400), (150, 400)]
    row = Scene(640, 480, tuple(SceneObject(index, x, y, (60, 160, 80)) for index, (x, y) in enumerate(positions)))
    assert Resolver(bundle, row).resolve(tokenise("the middle one of the three")).posterior.argmax() == 1


@pytest.mark.parametrize(
    "text", ["", "hello there", "what does this thing do", "we had pink lemonade at lunch yesterday"]
)
def test_chatter_never_selects(bundle, text):
    assert not Resolver(bundle, SCENE).resolve(tokenise(text)).is_confident


@pytest.mark.parametrize("text", ["the black cross", "the little black one", "the purple cross", "the blak one"])
def test_a_description_of_no_object_has_no_match(bundle, text):
    assert not Resolver(bundle, SCENE).resolve(tokenise(text)).has_match


@pytest.mark.parametrize(
    "text",
    [
        "the little purple one",
        "the long round dark purple brick",
        "a purple piece that reminds me of a hammer",
        "purpel",
        "the prple one on the rigth",
    ],
)
def test_a_subjective_unknown_or_mistyped_word_never_overrides_an_objective_one(bundle, text):
    belief = Resolver(bundle, SCENE).resolve(tokenise(text))
    assert (belief.is_description, belief.has_match, belief.posterior.argmax()) == (True, True, 4)
    assert belief.posterior.max() > 0.6


@pytest.mark.parametrize("text", ["purpel", "a purple piece that reminds me of my old school"])
def test_an_unreliable_parse_is_not_confident(bundle, text):
    assert not Resolver(bundle, SCENE).resolve(tokenise(text)).is_confident


def test_a_landmark_is_compared_with_the_target(bundle):
    # Three alike, each with a neighbour of another area and grey below it and to the right.
    neighbours = [(150, 190), (150, 60), (900, 190)]
    dots = [(100 + 200 * index, 150, 400, 125) for index in range(3)]
    dots += [(145 + 200 * index, 195, area, grey) for index, (area, grey) in enumerate(neighbours)]
    objects = (
        SceneObject(index, x, y, (grey,) * 3, traits={"area": area}) for index, (x, y, area, grey) in enumerate(dots)
    )
    resolve = Resolver(bundle, Scene(640, 480, tuple(objects))).resolve
    expected_targets = {
        "a medium one with a smaller, lighter one below and to the right": 0,
        "a medium one. Below it and to the right is a smaller, darker one": 1,
        "the medium one up and to the left of a larger one": 2,
    }
    assert {text: resolve(tokenise(text)).posterior.argmax() for text in expected_targets} == expected_targets


def test_multicoloured_objects(bundle):
    red, black, silver = (200, 40, 40), (25, 25, 28), (175, 177, 180)
    palettes = [((red, 1.0),), ((black, 1.0),), ((black, 0.7), (red, 0.3)), ((silver, 0.8), ((30, 90, 200), 0.2))]
    objects = tuple(
        SceneObject(index, 100 + 150 * index, 240, palette[0][0], colours=palette)
        for index, palette in enumerate(palettes)
    )
    resolve = Resolver(bundle, Scene(640, 480, objects)).resolve
    expected_targets = {
        "the red and black one": 2,
        "the red one": 0,
        "the silver one": 3,
        "the one with some blue on it": 3,
    }
    assert {text: resolve(tokenise(text)).posterior.argmax() for text in expected_targets} == expected_targets
    assert resolve(tokenise("the black and red one")).is_confident


@given(st.lists(st.one_of(st.none(), st.sampled_from(WORDS)), max_size=30))
def test_adding_and_revoking_equals_the_final_text(bundle, edits):
    resolver, words = Resolver(bundle, SCENE), []
    belief = resolver.resolve([])
    for word in edits:
        if word:
            words.append(word)
            belief = resolver.add_word(word)
        elif words:
            words.pop()
            belief = resolver.revoke_word()
    assert np.allclose(belief.posterior, Resolver(bundle, SCENE).resolve(words).posterior)
    assert belief.posterior.sum() == pytest.approx(1)


@given(TEXTS, st.permutations(range(len(SCENE))))
def test_the_order_of_objects_does_not_matter(bundle, words, order):
    shuffled = replace(SCENE, objects=tuple(SCENE.objects[index] for index in order))
    assert np.allclose(
        Resolver(bundle, shuffled).resolve(words).posterior,
        Resolver(bundle, SCENE).resolve(words).posterior[order],
        atol=1e-3,
    )


@given(TEXTS, st.integers(1, 3), st.booleans())
def test_tiny_and_degenerate_scenes_give_a_distribution(bundle, words, count, stacked):
    objects = tuple(SceneObject(index, 50 if stacked else 50 + 90 * index, 50, (9, 9, 9)) for index in range(count))
    assert Resolver(bundle, Scene(320, 240, objects)).resolve(words).posterior.sum() == pytest.approx(1)


def test_orientation_words(bundle, detector):
    bars = [replace(PIECES[1], x=130 + 190 * index, y=240, angle=index * np.pi / 4) for index in range(3)]
    scene = detector.detect_scene(render_table(STAGE, bars)[0])
    words = ["horizontal", "slanted", "upright"][
        :: 1 if np.ptp(bars[0].compute_polygon(), axis=0).argmax() == 0 else -1
    ]
    selected = [Resolver(bundle, scene).resolve(["the", word, "bar"]).posterior.argmax() for word in words]
    assert selected == [find_object_at(scene, bar.find_interior_point()) for bar in bars]
