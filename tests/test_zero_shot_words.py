"""Everyday words in Find, through the real encoder, on drawings."""

from dataclasses import replace

import numpy as np
import pytest
from conftest import skip_or_fail
from harness import SCENE
from hypothesis import given
from hypothesis import strategies as st

from appliance.core.errors import DeviceError
from appliance.core.scene import Scene, SceneObject
from appliance.language.pack import LanguagePack
from appliance.language.words import NOUN_SUFFIX, tokenise
from appliance.resolve.resolver import Resolver
from appliance.vision.encoder import Encoder
from regctl.simulation.drawings import render_single_drawing
from regctl.training.vision.encoder import ensure_encoder

BLUE, GREY, ORANGE = (30, 90, 200), (130, 130, 135), (240, 140, 30)
# The table:  0 pen     1 scissors  2 pen     3 orange
#             4 banana  5 mug       6 hammer  7 car
OBJECTS = [
    ("pen", BLUE),
    ("scissors", GREY),
    ("pen", (205, 45, 45)),
    ("orange", ORANGE),
    ("banana", (240, 210, 60)),
    ("mug", (245, 245, 240)),
    ("hammer", GREY),
    ("car", ORANGE),
]
EXPECTED_TARGETS = {
    "the scissors": 1,
    "a pair of scissors": 1,
    "the blue pen": 0,
    "the pen right of the scissors": 2,
    "the pen with a banana below it": 0,
    "the pen nearest to the orange": 2,
    "the rightmost pen": 2,
    "the grey one but not the scissors": 6,
    "the hammer, no, the banana": 4,
    "the thing you cut paper with": 1,
    "what you cut paper with": 1,
    "the yellow fruit": 4,
    "the toy car": 7,
    "the orange": 3,
    "the orange one at the bottom": 7,
    "the cup": 5,
    "the lighter grey one, the one on top": 1,
}
WORDS = sorted(
    {word for text in EXPECTED_TARGETS for word in tokenise(text)} | {"for", "like", "stapler", "box", "to", "zq"}
)


@pytest.fixture(scope="module")
def everyday_scene():
    try:
        encoder = Encoder(ensure_encoder())
    except DeviceError as error:
        skip_or_fail(error)
    embeddings = {name: encoder.embed_crop(render_single_drawing(name)) for name in dict(OBJECTS)}
    objects = (
        SceneObject(index, 100 + 150 * (index % 4), 150 + 170 * (index // 4), rgb, embedding=embeddings[name])
        for index, (name, rgb) in enumerate(OBJECTS)
    )
    return Scene(640, 480, tuple(objects))


@pytest.mark.parametrize(("text", "target"), EXPECTED_TARGETS.items())
def test_everyday_words_compose_with_the_rest(bundle, everyday_scene, text, target):
    belief = Resolver(bundle, everyday_scene).resolve(tokenise(text))
    assert (belief.posterior.argmax(), belief.is_description, belief.has_match) == (target, True, True)


def test_an_absent_object_is_reported(bundle, everyday_scene):
    resolve = Resolver(bundle, everyday_scene).resolve
    belief = resolve(tokenise("the red umbrella"))
    assert (belief.absent, belief.has_match) == ("umbrella", False)
    likeness = resolve(tokenise("the blue one that looks like an umbrella"))
    assert (likeness.absent, likeness.has_match, likeness.posterior.argmax()) == ("", True, 0)


@pytest.mark.parametrize(
    "text", ["what time do we eat", "my car is broken", "we drove here in the car because it was raining earlier"]
)
def test_chatter_never_selects(bundle, everyday_scene, text):
    assert not Resolver(bundle, everyday_scene).resolve(tokenise(text)).is_confident


@pytest.mark.parametrize(
    "text", ["I want to stop", "did you lock the car", "I lost my pen yesterday", "can we eat now"]
)
def test_everyday_words_do_not_make_chatter_a_description(bundle, everyday_scene, text):
    belief = Resolver(bundle, everyday_scene).resolve(tokenise(text))
    assert (belief.is_description, belief.absent) == (False, "")


def test_a_shape_synonym_applies_unless_the_named_object_is_present(bundle, everyday_scene):
    def resolve_cup(extra_object):
        scene = replace(SCENE, objects=(*SCENE.objects, replace(extra_object, id=99)))
        return Resolver(bundle, scene).resolve(tokenise("the cup")).posterior.argmax()

    assert resolve_cup(everyday_scene.objects[4]) in (2, 11)
    assert resolve_cup(everyday_scene.objects[5]) == len(SCENE)


def test_a_taught_noun_is_not_read_as_the_everyday_word(bundle, everyday_scene):
    taught = replace(
        bundle, pack=LanguagePack.from_stored(bundle.pack.to_stored() | {"taught": ["hammer" + NOUN_SUFFIX]})
    )
    phrase = Resolver(taught, everyday_scene).resolve(tokenise("the hammer")).phrase
    assert (phrase.words, phrase.name) == (["hammer" + NOUN_SUFFIX], "")


def test_only_everyday_words_wait_for_the_encoder(bundle, everyday_scene):
    resolver = Resolver(
        bundle,
        replace(
            everyday_scene, objects=(replace(everyday_scene.objects[0], embedding=None), *everyday_scene.objects[1:])
        ),
    )
    assert resolver.needs_embeddings(tokenise("the umbrella"))
    assert not resolver.resolve(tokenise("the umbrella")).absent
    assert not resolver.needs_embeddings(tokenise("the blue one on the left"))
    assert not Resolver(bundle, everyday_scene).needs_embeddings(tokenise("the umbrella"))
    assert not Resolver(bundle, SCENE).needs_embeddings(tokenise("the cup"))


@given(st.lists(st.sampled_from(WORDS), max_size=20))
def test_any_words_give_a_belief_that_depends_on_them_alone(bundle, everyday_scene, words):
    resolver = Resolver(bundle, everyday_scene)
    beliefs = [resolver.add_word(word) for word in words] or [resolver.resolve([])]
    assert np.allclose(beliefs[-1].posterior, Resolver(bundle, everyday_scene).resolve(words).posterior)
    assert beliefs[-1].posterior.sum() == pytest.approx(1)
