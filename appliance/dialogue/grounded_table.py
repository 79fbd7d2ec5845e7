"""The grounding of one scene, which all games share."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

from appliance.core.arrays import RgbImage
from appliance.core.events import SpeakAction
from appliance.core.scene import Scene
from appliance.describe.describer import Describer
from appliance.describe.phrasing import capitalise_sentence
from appliance.dialogue.occlusion import Occlusion
from appliance.dialogue.prompts import create_prompt
from appliance.dialogue.questions import Question, generate_questions
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.classifiers import Grounding
from appliance.resolve.resolver import Resolver

PRIORITY_PROMPT_COUNT = 12


class GroundedTable:
    """A scene with its resolver, describer, object names and questions, for one bundle."""

    def __init__(
        self,
        bundle: Bundle,
        scene: Scene,
        image: RgbImage | None = None,
        has_pending_embeddings: bool = False,
        occlusion: Occlusion | None = None,
        unrefined_ids: frozenset[int] = frozenset(),
    ) -> None:
        self.bundle, self.scene, self.pack = bundle, scene, bundle.generation_pack
        self.image = image
        self.occlusion = occlusion  # set while a hand is in view, when `image` is None
        self.has_pending_embeddings = has_pending_embeddings  # the encoder is still running
        self.unrefined_ids = unrefined_ids  # of the objects that the slow pass is about to split, merge or confirm
        self.ids = [obj.id for obj in scene.objects]
        self.resolver = Resolver(bundle, scene)
        self.study_table: GroundedTable | None = None  # the same scene, grounded with a study's bundle

    def copy_with_occlusion(self, occlusion: Occlusion | None) -> Self:
        """Return a shallow copy with `occlusion`. It reuses every result that has been computed so far."""
        table = copy.copy(self)
        table.occlusion = occlusion
        return table

    def get_round_image(self, target_id: int | None) -> RgbImage | None:
        """Return the hand-free image to store with a round on this table, if there is one."""
        return self.occlusion.get_matching_image(self.scene, target_id) if self.occlusion else self.image

    @cached_property
    def describer(self) -> Describer:
        """The generator of descriptions for this scene."""
        bundle = self.bundle.generation_bundle
        grounding = self.resolver.grounding if bundle is self.bundle else Grounding(bundle.lexicon, self.scene)
        return Describer(bundle, grounding)

    @cached_property
    def names(self) -> list[str]:
        """A distinguishing noun phrase for each object, by index. The device cannot point, so it uses these."""
        return [self.describer.render_name(index) for index in range(len(self.scene))]

    @cached_property
    def questions(self) -> list[Question]:
        """All clarification questions about this scene."""
        return generate_questions(self.describer.graph)

    def render_guess(self, index: int) -> SpeakAction:
        """Return Find's guess of the object at `index`."""
        guess = create_prompt(self.pack, "find_guess", phrase=self.names[index])
        return replace(guess, text=capitalise_sentence(guess.text))

    def predict_prompts(self) -> list[str]:
        """Return the texts that may be spoken at this table, in descending order of priority."""
        return self._prompt_texts

    @cached_property
    def _prompt_texts(self) -> list[str]:
        variants = [variant for variants in self.pack.say.values() for variant in variants]
        static_texts = [variant for variant in variants if variant[-1] in ".?!" and "{" not in variant]
        if not self.ids:
            return static_texts
        guesses = [self.render_guess(index).text for index in range(len(self.ids))]
        questions = [question.text for question in self.questions]
        return [*static_texts[:PRIORITY_PROMPT_COUNT], *guesses, *static_texts, *questions]


def ground_table(
    bundle: Bundle,
    scene: Scene,
    image: RgbImage | None = None,
    has_pending_embeddings: bool = False,
    study_bundle: Bundle | None = None,
    unrefined_ids: frozenset[int] = frozenset(),
) -> GroundedTable:
    """Return the table for `scene` with its lazy results computed, also for `study_bundle` if one is given.

    It changes none of its arguments, so a worker thread may call it and pass the result to the dialogue manager.
    """
    table = GroundedTable(bundle, scene, image, has_pending_embeddings, unrefined_ids=unrefined_ids)
    table.predict_prompts()  # computes the description graph, the names and the questions
    if table.ids:
        table.resolver.grounding.compute_relation_truth([])  # computes the logits of all relations
        table.describer.precompute_paths()
    if study_bundle:
        table.study_table = ground_table(study_bundle, scene, image, has_pending_embeddings, None, unrefined_ids)
    return table
