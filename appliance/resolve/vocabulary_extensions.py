"""Cached extensions of a bundle's vocabulary: zero-shot words and typo corrections."""

from weakref import WeakKeyDictionary

from appliance.language.senses import SenseDisambiguator
from appliance.language.typos import build_typo_corrections
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.vocabulary import PartOfSpeech
from appliance.lexicon.zero_shot import ZeroShotClassifier
from appliance.lexicon.zero_shot_grounding import load_zero_shot_classifier

_DISAMBIGUATORS: WeakKeyDictionary[Bundle, SenseDisambiguator] = WeakKeyDictionary()
_TYPO_CORRECTIONS: WeakKeyDictionary[Bundle, dict[bool, dict[str, str]]] = WeakKeyDictionary()


def get_zero_shot_classifier(bundle: Bundle) -> ZeroShotClassifier | None:
    """Return the classifier for the language of `bundle`, or None without a pack or the joint scorer."""
    if bundle.pack is None or bundle.lexicon.vocabulary.method == "paper":
        return None
    return load_zero_shot_classifier(bundle.pack.language)


def get_sense_disambiguator(bundle: Bundle) -> SenseDisambiguator | None:
    """Return the disambiguator for `bundle`, or None if it has no zero-shot classifier."""
    if bundle not in _DISAMBIGUATORS and bundle.pack and (classifier := get_zero_shot_classifier(bundle)):
        forms: dict[PartOfSpeech, set[str]] = {kind: set() for kind in PartOfSpeech}
        for form in classifier.vocabulary.rows:
            for word in classifier.vocabulary.find_words(form):
                forms[word.kind].add(form)
        is_learned = bundle.lexicon.words.__contains__
        _DISAMBIGUATORS[bundle] = SenseDisambiguator(
            bundle.pack, forms[PartOfSpeech.NOUN], forms[PartOfSpeech.MODIFIER], forms[PartOfSpeech.USE], is_learned
        )
    return _DISAMBIGUATORS.get(bundle)


def get_typo_corrections(bundle: Bundle, disambiguator: SenseDisambiguator | None) -> dict[str, str]:
    """Map typos to words of `bundle`. A word of `disambiguator` is no typo: "pin" is not corrected to "pink"."""
    cached = _TYPO_CORRECTIONS.setdefault(bundle, {})
    if (has_zero_shot_words := disambiguator is not None) not in cached:
        corrections = build_typo_corrections(bundle.pack, bundle.lexicon.has_word) if bundle.pack else {}
        cached[has_zero_shot_words] = {
            typo: word for typo, word in corrections.items() if not (disambiguator and typo in disambiguator.forms)
        }
    return cached[has_zero_shot_words]
