"""The interface of speech recognition. `models.open_recogniser` creates an implementation."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from appliance.core.arrays import AudioSamples

type ScoredHypotheses = Sequence[tuple[float, Sequence[str]]]  # (log-likelihood, words), best first


class RecogniserCapabilities(NamedTuple):
    """The optional features of a recogniser. Callers use a feature only if it is declared."""

    grammar: bool = False  # `create_grammar_decoder` works; otherwise every decoder has an open vocabulary
    partial_results: bool = False  # `get_partial_words` works; otherwise only final transcripts are emitted
    nbest: bool = False  # the scores of hypotheses are comparable; otherwise only the first is used
    word_times: bool = False  # hypotheses have `end_times`; otherwise audio during a prompt is not decoded
    vocabulary_lookup: bool = False  # `is_in_vocabulary` works; otherwise every word is assumed recognisable


class Hypothesis(NamedTuple):
    """One entry of an n-best list."""

    score: float  # a log-likelihood
    words: list[str]
    end_times: list[float]  # of each word, on the scale of `Decoder.elapsed_seconds`


class Decoder(Protocol):
    """Decodes one stream of audio, on one thread at a time."""

    elapsed_seconds: float  # the duration of the audio accepted so far

    def accept_audio(self, samples: AudioSamples) -> bool:
        """Decode `samples` (16 kHz int16), and return whether the decoder itself has detected an endpoint."""

    def get_partial_words(self) -> list[str]:
        """Return the best words of the current utterance so far."""

    def finalise_utterance(self) -> list[Hypothesis]:
        """End the utterance, and return at least one hypothesis, best first."""


class Recogniser(Protocol):
    """A loaded speech model for one language. Any thread may create decoders from it."""

    language: str
    capabilities: RecogniserCapabilities

    def is_in_vocabulary(self, word: str) -> bool:
        """Return whether a decoder can output `word`."""

    def create_grammar_decoder(self, phrases: Iterable[str]) -> Decoder:
        """Return a decoder that is biased towards `phrases`. A phrase's repeat count is its weight."""

    def create_open_decoder(self) -> Decoder:
        """Return a decoder for the full vocabulary, which may be slower."""


def is_recognisable(recogniser: Recogniser, word: str) -> bool:
    """Return False only if `recogniser` can look `word` up, and lacks it."""
    return not recogniser.capabilities.vocabulary_lookup or recogniser.is_in_vocabulary(word)
