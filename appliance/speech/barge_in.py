"""Distinguish a visitor's barge-in from the acoustic echo of the device's own prompt."""

import math
from collections.abc import Callable, Sequence
from enum import Enum, auto
from itertools import pairwise

from appliance.language.affirmations import load_affirmation_parser
from appliance.language.resources import load_speech_config
from appliance.language.words import STOP, UNK_TOKEN, tokenise
from appliance.speech.recogniser import Hypothesis, ScoredHypotheses

MIN_SILENT_FRAMES = 30  # of 20 ms, to infer echo cancellation; exceeds a sound card's latency
MAX_ECHOED_BIGRAM_FRACTION = 0.4  # a segment that shares more of its bigrams with the prompt is echo
ECHO_TAIL_FRAMES = 12  # the reverberation and sound card latency after a prompt

type WordPredicate = Callable[[Sequence[str]], bool]


class EchoState(Enum):
    """Whether the microphone picks up the current prompt."""

    UNKNOWN = auto()
    CANCELLED = auto()  # the microphone did not pick up the prompt's start, as with a speakerphone
    AUDIBLE = auto()


class PromptEchoFilter:
    """Tracks the echo of one prompt, and removes it from hypotheses."""

    def __init__(self, text: str, language: str, accepts_barge_in: WordPredicate | None = None) -> None:
        """With `accepts_barge_in`, speech at the start of `text` is decoded, and attributed by its words."""
        prompt_words = [word for word in tokenise(text) if word != STOP]
        self.text, self._words, self._bigrams = text, {*prompt_words, UNK_TOKEN}, set(pairwise(prompt_words))
        self._affirmations = load_affirmation_parser(language)
        self._short_answers = load_speech_config(language).short_answers
        self.end_seconds = math.inf  # in decoder seconds, including the echo tail
        self.echo_state = EchoState.UNKNOWN
        self._accepts_barge_in = accepts_barge_in
        self._silent_frame_count = 0

    @property
    def has_ended(self) -> bool:
        """Whether playback of the prompt has finished."""
        return self.end_seconds < math.inf

    @property
    def allows_barge_in(self) -> bool:
        """Whether speech during the prompt may be a visitor's."""
        return self.echo_state is EchoState.CANCELLED or (
            self.echo_state is EchoState.UNKNOWN and self._accepts_barge_in is not None
        )

    def observe_frame(self, is_voiced: bool) -> None:
        """Update `echo_state` from the voice activity of the next frame."""
        if self.echo_state is not EchoState.UNKNOWN:
            return
        self._silent_frame_count = 0 if is_voiced else self._silent_frame_count + 1
        if self._silent_frame_count >= MIN_SILENT_FRAMES:
            self.echo_state = EchoState.CANCELLED
        elif is_voiced and self._accepts_barge_in is None:
            self.echo_state = EchoState.AUDIBLE

    def observe_hypothesis(self, hypothesis: Hypothesis) -> None:
        """Decide `echo_state` from `hypothesis`, if its segment began before silence could decide it."""
        if self.echo_state is EchoState.UNKNOWN and self._accepts_barge_in:
            overlapping_words = self._get_overlapping_words(hypothesis)
            is_barge_in = not self._is_repeated_in(overlapping_words) and self._accepts_barge_in(hypothesis.words)
            self.echo_state = EchoState.CANCELLED if is_barge_in else EchoState.AUDIBLE

    def remove_echo(self, hypothesis: Hypothesis, is_loud: bool) -> list[str]:
        """Return the visitor's words in `hypothesis`. `is_loud` means that its level rules out residual echo."""
        overlapping_words = self._get_overlapping_words(hypothesis)
        trailing_words = hypothesis.words[len(overlapping_words) :]
        if self.echo_state is EchoState.CANCELLED and overlapping_words:
            # Faint audio that ends with the prompt may be residual echo.
            is_short_answer = overlapping_words[0] in self._short_answers and overlapping_words[0] not in self._words
            is_speech = (trailing_words or is_loud) and not self._is_repeated_in(hypothesis.words)
            return hypothesis.words if is_short_answer or is_speech else []
        if self._accepts_barge_in:  # all of the echo was decoded, and any of its words may be misrecognised
            return trailing_words
        # The first word was truncated, so its recognition is unreliable.
        reliable_words = [
            word
            for index, word in enumerate(overlapping_words)
            if word in self._short_answers or (trailing_words and index)
        ]
        filtered_words = [word for word in reliable_words if word not in self._words] + trailing_words
        # Dropping unreliable words must not turn "have you got it" into a yes.
        unfiltered = [word for word in overlapping_words if word not in self._words] + trailing_words
        is_false_yes = self._affirmations.parse(filtered_words) and self._affirmations.has_retraction(unfiltered)
        return unfiltered if is_false_yes else filtered_words

    def _get_overlapping_words(self, hypothesis: Hypothesis) -> list[str]:
        return [
            word for word, end in zip(hypothesis.words, hypothesis.end_times, strict=True) if end <= self.end_seconds
        ]

    def _is_repeated_in(self, words: Sequence[str]) -> bool:
        is_shared = [bigram in self._bigrams for bigram in pairwise(words)]
        return self._words.issuperset(words) or sum(is_shared) > MAX_ECHOED_BIGRAM_FRACTION * len(is_shared)


class BargeInTracker:
    """Follows the device's prompts: which one can be in the audio, and whether their echo is being cancelled."""

    def __init__(self, language: str) -> None:
        self.prompt: PromptEchoFilter | None = None  # the one that is playing, or was as the current segment began
        self._language = language
        self._tail_frame_count = 0  # the remaining frames that may hold the residual echo of a finished prompt
        self._is_echo_cancelled = True  # according to the last prompt that decided it

    def is_playing(self, text: str) -> bool:
        """Return whether `text` is the prompt that is still playing."""
        return self.prompt is not None and not self.prompt.has_ended and self.prompt.text == text

    def start_prompt(self, text: str, accepts_barge_in: WordPredicate | None) -> None:
        """Track the prompt `text`. `accepts_barge_in` applies only if the previous echo was cancelled."""
        self.prompt = PromptEchoFilter(text, self._language, accepts_barge_in if self._is_echo_cancelled else None)

    def discard_prompt(self, has_residual_echo: bool = False) -> None:
        """Stop tracking the prompt. With `has_residual_echo`, echo stays possible for ECHO_TAIL_FRAMES."""
        self.prompt = None
        if has_residual_echo:
            self._tail_frame_count = ECHO_TAIL_FRAMES

    def advance_frame(self) -> bool:
        """Count one frame, and return whether it may hold residual echo."""
        is_in_tail, self._tail_frame_count = self._tail_frame_count > 0, max(0, self._tail_frame_count - 1)
        return is_in_tail or (self.prompt is not None and not self.prompt.has_ended)

    def record_echo_state(self) -> None:
        """Keep the current prompt's echo state, once decided, as the prior for the next prompt."""
        if self.prompt and self.prompt.echo_state is not EchoState.UNKNOWN:
            self._is_echo_cancelled = self.prompt.echo_state is EchoState.CANCELLED

    def filter_segment(self, hypotheses: Sequence[Hypothesis], is_loud: bool) -> ScoredHypotheses:
        """Return the `hypotheses` of a finished segment without echo. `is_loud` rules out residual echo."""
        if (prompt := self.prompt) is None:
            return [(hypothesis.score, hypothesis.words) for hypothesis in hypotheses]
        prompt.observe_hypothesis(hypotheses[0])
        self.record_echo_state()
        if prompt.has_ended:
            self.discard_prompt()
        return [(hypothesis.score, prompt.remove_echo(hypothesis, is_loud)) for hypothesis in hypotheses]
