"""Choose the indefinite article for an everyday noun."""

from appliance.language.pack import LanguagePack
from appliance.lexicon.vocabulary import PartOfSpeech
from appliance.lexicon.zero_shot_grounding import load_zero_shot_classifier


def add_indefinite_article(pack: LanguagePack, form: str) -> str:
    """Return the noun `form` with its article: "a stapler", "an apple", "any keys" or "any scissors"."""
    nouns = [
        word
        for word in load_zero_shot_classifier(pack.language).vocabulary.find_words(form)
        if word.kind == PartOfSpeech.NOUN
    ]
    if not any(word.text == form and not word.plural_only for word in nouns):
        return pack.render_prompt("any_type", type=form)
    return pack.render_prompt("an_type" if form[0] in pack.naming.vowel_letters else "a_type", type=form)
