"""Read pulled rounds with their corrections applied, and convert them to training data."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from appliance.core.errors import NotFoundError
from appliance.core.rounds import StepAnswer
from appliance.core.scene import Scene
from appliance.storage.journal import Entry, Journal, open_journal
from appliance.storage.state import StateDirectory
from appliance.vision.image_io import decode_jpeg
from appliance.vision.round_images import extract_lesson_crop
from regctl.data.corrections import get_correction
from regctl.data.episodes import Episode, create_lesson_crop
from regctl.data.perception import perceive_scene
from regctl.data.redetection import find_same_object

# A button press shows only the visitor's belief, so it has less weight.
PROOF_WEIGHTS = {"pick-up": 1.0, "owner": 1.0, "press": 0.5}
MAX_EPISODES = 20_000  # the newest; this bounds training's memory
MAX_ANSWERS = 50_000


def find_journal(directory: Path) -> Path:
    """Return the path of the journal in `directory`. Raise InputError if there is none."""
    path = StateDirectory(directory).journal_path
    if not path.is_file():
        raise NotFoundError(f"{directory}: no rounds here; `regctl pull DEVICE --into {directory}` fetches them")
    return path


def iterate_corrected_rounds(journal: Journal) -> Iterator[tuple[Entry, str | None]]:
    """Yield each round that is not dropped, with its correction applied, and its image id."""
    for _, entry, image_id in journal.iter_rounds():
        correction = get_correction(journal, entry.id)
        if not correction.dropped:
            yield correction.apply_to(entry), image_id


type GuideAnswer = tuple[dict[str, float], str]  # a step's features, and the outcome


@dataclass
class Dataset:
    """The episodes and the answers to Guide from which a bundle is trained."""

    episodes: list[Episode] = field(default_factory=list)
    answers_by_round: dict[str, list[GuideAnswer]] = field(default_factory=dict)
    dropped: list[Episode] = field(default_factory=list)  # without text; they are to be unlearned
    round_ids: set[str] = field(default_factory=set)  # every round in the journals, including unusable ones
    skip_reasons: dict[str, str] = field(default_factory=dict)  # by the id of each round that yields no episode

    @property
    def answers(self) -> list[GuideAnswer]:
        """The answers of all rounds."""
        return [answer for answers in self.answers_by_round.values() for answer in answers]

    def format_skip_reasons(self) -> str:
        """Return each of `skip_reasons` with its number of rounds, or "no rounds" if there is none."""
        counts = Counter(self.skip_reasons.values()).most_common()
        return "; ".join(f"{count} round{'s' * (count > 1)} {reason}" for reason, count in counts) or "no rounds"


def load_dataset(directory: Path, redetect: bool = False) -> Dataset:
    """Read the rounds of `directory`. The objects of a lesson are detected again if its image is not smoothed.

    With `redetect`, so are those of the other rounds with such an image.
    """
    episodes: deque[Episode] = deque(maxlen=MAX_EPISODES)
    answers: deque[tuple[str, StepAnswer]] = deque(maxlen=MAX_ANSWERS)
    dataset = Dataset()
    with open_journal(find_journal(directory)) as journal:

        @lru_cache(maxsize=8)
        def detect_objects(image_id: str | None) -> Scene | None:
            jpeg_bytes = journal.get_image(image_id)
            return perceive_scene(decode_jpeg(jpeg_bytes), should_embed=False) if jpeg_bytes else None

        for _, stored_entry, image_id in journal.iter_rounds():
            correction = get_correction(journal, stored_entry.id)
            entry = correction.apply_to(stored_entry)
            dataset.round_ids.add(entry.id)
            if correction.dropped:
                dataset.dropped.append(_convert_to_episode(entry))
                continue
            # Without a pick-up, the presses cannot be verified.
            if entry.game_spec.provides_step_answers and entry.confirmation == "pick-up":
                answers += [(entry.id, answer) for answer in entry.answers]
            if not entry.is_learnable or (episode := _convert_to_episode(entry)).target is None:
                dataset.skip_reasons[entry.id] = _get_skip_reason(entry)
                continue
            if episode.lesson:
                episode = replace(
                    episode, confirmed=journal.get_metadata(_get_confirmation_mark(entry.id)) == episode.digest
                )
            if (redetect or episode.lesson) and not entry.is_image_smoothed and (detected := detect_objects(image_id)):
                episode = _replace_scene(episode, detected)
            jpeg_bytes = journal.get_image(image_id) if episode.lesson else None
            episodes.append(
                replace(episode, crop=_crop_taught_object(entry, episode, jpeg_bytes)) if jpeg_bytes else episode
            )
    for round_id, answer in answers:
        dataset.answers_by_round.setdefault(round_id, []).append((answer.features, answer.outcome))
    return replace(dataset, episodes=list(episodes))


def _get_skip_reason(entry: Entry) -> str:
    """Return why `entry` yields no episode, as a phrase that follows "rounds"."""
    if not entry.game_spec.trains_words:
        return f"of the game {entry.game!r}, which provides no descriptions"
    if entry.target is None or entry.text:
        return "with no known target"
    return "with a target but no stored description"


def confirm_lesson(journal: Journal, round_id: str) -> None:
    """Record that the owner confirmed a lesson that contradicts a known word. A later correction voids this."""
    entry = get_correction(journal, round_id).apply_to(journal.get_entry(round_id))
    journal.set_metadata(_get_confirmation_mark(round_id), _convert_to_episode(entry).digest)


def _get_confirmation_mark(round_id: str) -> str:
    return f"confirmed {round_id}"


def _crop_taught_object(entry: Entry, episode: Episode, jpeg_bytes: bytes) -> bytes | None:
    assert episode.target is not None
    scene, image = episode.scene, decode_jpeg(jpeg_bytes)
    taught_object = scene.objects[episode.target]
    if not episode.original:
        taught_object = replace(taught_object, outline=tuple(entry.outline))
        scene = replace(
            scene, objects=tuple(taught_object if obj.id == taught_object.id else obj for obj in scene.objects)
        )
    crop = create_lesson_crop(image, scene, taught_object) if taught_object.outline else None
    return crop and (extract_lesson_crop(jpeg_bytes) or crop)


def _convert_to_episode(entry: Entry) -> Episode:
    scene = entry.scene.to_scene()
    target = None if entry.target is None else scene.find_index(entry.target)
    weight = PROOF_WEIGHTS[entry.confirmation or "press"]
    return Episode(entry.text, scene, target, weight=weight, lesson=entry.game_spec.provides_lessons, round_id=entry.id)


def _replace_scene(episode: Episode, detected: Scene) -> Episode:
    """Return `episode` on the scene `detected`, or unchanged if that has no object at the target's position."""
    assert episode.target is not None
    target = find_same_object(detected, episode.scene, episode.scene.objects[episode.target])
    return episode if target is None else replace(episode, scene=detected, target=target, original=episode)
