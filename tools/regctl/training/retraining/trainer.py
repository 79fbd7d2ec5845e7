"""Train all the weights of a bundle, from scratch or on a base. This module does no I/O and applies no gate."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from numpy.random import default_rng

from appliance.core.errors import InputError
from appliance.language import grammar
from appliance.language.pack import LanguagePack
from appliance.language.words import NOUN_SUFFIX
from regctl.data.episodes import Episode
from regctl.data.rounds import GuideAnswer
from regctl.training.bundle.asr_phrases import add_asr_phrases, remove_asr_phrases
from regctl.training.bundle.checks import replace_checks_with_keywords
from regctl.training.bundle.history import compute_episode_keys, create_round_record, get_history, replace_history
from regctl.training.bundle.weights import Weights
from regctl.training.guide.listener_fitting import fit_policy_correction
from regctl.training.lexicon.adaptation import adapt_incrementally
from regctl.training.lexicon.calibration import apply_hyperparameters, select_hyperparameters
from regctl.training.lexicon.fitting import TrainingConfig, create_empty_weights, select_usable_episodes, train_words
from regctl.training.lexicon.holdout import select_held_out
from regctl.training.papers.paper import train_paper_model
from regctl.training.retraining import privacy
from regctl.training.retraining.warm_start import WarmStart
from regctl.training.teaching import lessons
from regctl.training.teaching.lessons import Lesson

MAX_SMALL_CORPUS_SIZE = 100  # episodes; in a corpus this small, a word is learned from a single use


@dataclass(frozen=True)
class TrainingResult:
    """The trained weights, with the data that the gate needs to evaluate them."""

    weights: Weights
    validation_weights: Weights  # trained in the same way without `held_out`
    held_out: list[Episode] = field(default_factory=list)
    play_episodes: list[Episode] = field(default_factory=list)  # the episodes that were not lessons
    lessons: list[Lesson] = field(default_factory=list)


def train_weights(
    episodes: Sequence[Episode], answers: Sequence[GuideAnswer], start: WarmStart | None, method: str, seed: int
) -> TrainingResult:
    """Train on `episodes` and Guide's `answers`, from scratch if `start` is None. `method` is "joint" or "paper"."""
    if start is None:
        return _train_from_scratch(episodes, method, seed)
    _validate_base(start.weights, episodes, method)
    return _train_on_base(select_usable_episodes(episodes) if episodes else [], answers, start, seed)


def _train_from_scratch(episodes: Sequence[Episode], method: str, seed: int) -> TrainingResult:
    episodes = select_usable_episodes(episodes)
    held_out = select_held_out(episodes, default_rng(seed))
    final_weights = _fit_from_scratch(episodes, method)
    validation_weights = _fit_from_scratch(_exclude_episodes(episodes, held_out), method) if held_out else final_weights
    if held_out or method == "paper":
        hyperparameters = select_hyperparameters(validation_weights, held_out or episodes)
        final_weights = apply_hyperparameters(final_weights, hyperparameters)
        validation_weights = apply_hyperparameters(validation_weights, hyperparameters)
    if method == "joint":
        final_weights = replace_checks_with_keywords(final_weights, held_out)
    return TrainingResult(_record_episodes(final_weights, episodes), validation_weights, held_out, episodes)


def _fit_from_scratch(episodes: Sequence[Episode], method: str) -> Weights:
    if method == "paper":
        weights = train_paper_model(episodes)
    else:
        language = episodes[0].language
        config = TrainingConfig(
            min_uses=1 if len(episodes) <= MAX_SMALL_CORPUS_SIZE else 2,
            requires_admission=bool(_get_round_ids(episodes)),
        )
        pack = LanguagePack.load_shipped(language) if language == "en" else None
        weights = train_words(episodes, create_empty_weights(language, pack), config)
    return privacy.remove_word_order(weights, privacy.find_common_bigrams(episodes))


def _train_on_base(
    episodes: Sequence[Episode], answers: Sequence[GuideAnswer], start: WarmStart, seed: int
) -> TrainingResult:
    extracted = [lessons.extract_lesson(start.weights, episode) for episode in episodes]
    play_episodes = [episode for episode, lesson in zip(episodes, extracted, strict=True) if lesson is None]
    if start.weights.pack:  # a lesson whose name is invalid is not a description either
        play_episodes = [episode for episode in play_episodes if not episode.lesson]
    embedded = [lessons.embed_lesson(lesson, start.base_lessons) for lesson in extracted if lesson]
    superseded = [lessons.find_same_lesson(start.lessons, lesson) for lesson in embedded]
    all_lessons = lessons.deduplicate_lessons(
        [*(lesson for lesson in start.lessons if lesson not in superseded), *embedded]
    )
    noun_weights = lessons.apply_noun_lessons(start.weights, all_lessons, default_rng(seed))
    bigrams = privacy.find_common_bigrams(episodes) | privacy.get_tagger_bigrams(noun_weights.tagger)
    history, new_episodes, learned_episodes = get_history(start.weights), list[Episode](), list[Episode]()
    for key, episode in zip(compute_episode_keys(play_episodes), play_episodes, strict=True):
        (learned_episodes if history.has_learned(key, episode) else new_episodes).append(episode)

    def fit_weights(subset: Sequence[Episode]) -> Weights:
        weights = privacy.remove_word_order(
            adapt_incrementally(noun_weights, subset, learned_episodes, start.reset_words), bigrams
        )
        # The taught names' ASR phrases go last, so that retraining on the result reproduces the same order.
        names = [word for word in weights.vocabulary.words if word.endswith(NOUN_SUFFIX)]
        weights = add_asr_phrases(remove_asr_phrases(weights, names), names)
        return lessons.apply_colour_lessons(weights, all_lessons, default_rng(seed))

    held_out = select_held_out(new_episodes, default_rng(seed))
    final_weights = fit_weights(new_episodes)
    validation_weights = fit_weights(_exclude_episodes(new_episodes, held_out)) if held_out else final_weights
    if answers and final_weights.policy.hidden:
        final_weights = replace(final_weights, policy=fit_policy_correction(final_weights.policy, answers))
    return TrainingResult(
        _record_episodes(final_weights, play_episodes), validation_weights, held_out, play_episodes, all_lessons
    )


def _record_episodes(weights: Weights, episodes: Sequence[Episode]) -> Weights:
    """Add `episodes` to the history of `weights`."""
    records = {}
    for key, episode in zip(compute_episode_keys(episodes), episodes, strict=True):
        words = (
            grammar.parse_words(weights.pack, episode.words)[0].phrase.get_lexicon_words()
            if weights.pack
            else episode.words
        )
        records[key] = create_round_record(episode, filter(weights.lexicon.has_word, words))
    return replace_history(weights, get_history(weights).add_rounds(records))


def _validate_base(base: Weights, episodes: Sequence[Episode], method: str) -> None:
    if "paper" in (method, base.vocabulary.method):
        raise InputError("the paper's method trains from scratch; it cannot be or have a --base")
    if episodes and base.vocabulary.language != episodes[0].language:
        raise InputError(
            f"the episodes are in {episodes[0].language!r} and the base is in {base.vocabulary.language!r}"
        )


def _exclude_episodes(episodes: Sequence[Episode], held_out: Sequence[Episode]) -> list[Episode]:
    excluded = set(held_out)
    return [episode for episode in episodes if episode not in excluded]


def _get_round_ids(episodes: Sequence[Episode]) -> set[str]:
    return {episode.round_id for episode in episodes if episode.round_id}
