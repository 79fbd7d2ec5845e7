"""The Vosk recogniser, with a phrase grammar or with an open vocabulary."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import vosk

from appliance.core.arrays import AudioSamples
from appliance.core.errors import DeviceError
from appliance.core.ports import ASR_SAMPLE_RATE
from appliance.language.resources import load_speech_config
from appliance.language.words import STOP, UNK_TOKEN
from appliance.speech.recogniser import Hypothesis, RecogniserCapabilities

MAX_HYPOTHESES = 20
UNK_TOKEN_WEIGHT = 40  # the repeats of the unknown-word token in a grammar


class VoskDecoder:
    """A Decoder around a `vosk.KaldiRecognizer`."""

    def __init__(self, kaldi_recogniser: Any) -> None:
        self._kaldi_recogniser = kaldi_recogniser
        self.elapsed_seconds = 0.0
        kaldi_recogniser.SetWords(True)
        kaldi_recogniser.SetMaxAlternatives(MAX_HYPOTHESES)

    def accept_audio(self, samples: AudioSamples) -> bool:
        """Decode `samples` (16 kHz int16), and return whether Vosk has detected an endpoint."""
        self.elapsed_seconds += len(samples) / ASR_SAMPLE_RATE
        return bool(self._kaldi_recogniser.AcceptWaveform(samples.tobytes()))

    def get_partial_words(self) -> list[str]:
        """Return the best words of the current utterance so far."""
        return _strip_apostrophes(json.loads(self._kaldi_recogniser.PartialResult()).get("partial", "")).split()

    def finalise_utterance(self) -> list[Hypothesis]:
        """End the utterance, and return from 1 to MAX_HYPOTHESES hypotheses, best first."""
        alternatives = json.loads(self._kaldi_recogniser.FinalResult()).get("alternatives") or [{}]
        return [_parse_hypothesis(alternative) for alternative in alternatives]


class VoskRecogniser:
    """A Recogniser for the Vosk model of `language` in `directory`. Raises DeviceError if it does not load."""

    capabilities = RecogniserCapabilities(
        grammar=True, partial_results=True, nbest=True, word_times=True, vocabulary_lookup=True
    )

    def __init__(self, directory: Path, language: str) -> None:
        self.language = language
        self._contractions = {_strip_apostrophes(word): word for word in load_speech_config(language).contractions}
        vosk.SetLogLevel(-2)
        try:
            self._model = vosk.Model(str(directory))
        except Exception:  # Vosk raises a bare Exception
            remedy = "give the directory that contains am/ and conf/, or run `regctl models` to repair a download"
            raise DeviceError(f"{directory}: not a Vosk model; {remedy}") from None

    def is_in_vocabulary(self, word: str) -> bool:
        """Return whether the model's lexicon has `word`, which is spelt without apostrophes."""
        return bool(self._model.vosk_model_find_word(self._contractions.get(word, word)) >= 0)

    def create_grammar_decoder(self, phrases: Iterable[str]) -> VoskDecoder:
        """Return a decoder with a bigram model of `phrases`, omitting any with an out-of-vocabulary word."""
        tokenised = [[word for word in phrase.split() if word != STOP] for phrase in phrases]
        vocabulary = set(filter(self.is_in_vocabulary, set().union(*tokenised)))
        grammar = [
            " ".join(self._contractions.get(word, word) for word in words)
            for words in tokenised
            if words and vocabulary.issuperset(words)
        ]
        # Vosk's parser does not decode \u escapes.
        text = json.dumps(grammar + [UNK_TOKEN] * UNK_TOKEN_WEIGHT, ensure_ascii=False)
        return VoskDecoder(vosk.KaldiRecognizer(self._model, ASR_SAMPLE_RATE, text))

    def create_open_decoder(self) -> VoskDecoder:
        """Return a decoder with the model's own language model."""
        return VoskDecoder(vosk.KaldiRecognizer(self._model, ASR_SAMPLE_RATE))


def _parse_hypothesis(alternative: dict[str, Any]) -> Hypothesis:
    entries = alternative.get("result", [])
    words = [_strip_apostrophes(entry["word"]) for entry in entries]
    return Hypothesis(alternative.get("confidence", 0), words, [entry["end"] for entry in entries])


def _strip_apostrophes(text: str) -> str:
    return text.replace("'", "")
