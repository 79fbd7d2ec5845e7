"""Keep what lies on or in what out of the classifiers, which have no feature for it."""

from appliance.language import grammar
from appliance.language.pack import LanguagePack
from appliance.language.parse import Phrase
from appliance.language.supports import load_support_phrases
from regctl.data.episodes import Episode


def parse_trainable_phrase(pack: LanguagePack, episode: Episode) -> Phrase:
    """Return the phrase of `episode`, or only its first noun phrase if it may state a support relation.

    Otherwise "the key on the book" would teach that the key is a book, and "under" that it lies further down.
    """
    words, spans = episode.words, pack.match_spans(episode.words)
    # A device stores no filler, unless it is the "on" or "in" of a relation.
    support_kinds = {"rel"} if episode.scene.support_pairs else set()
    starts = [
        start
        for start, _, items in spans
        if words[start] in load_support_phrases(pack.language) and {item.kind for item in items[:1]} <= support_kinds
    ]
    if starts and (episode.scene.support_pairs or episode.round_id):
        boundaries = [start for start, _, items in spans[1:] if any(item.kind in ("with", "det") for item in items)]
        words = words[: min(starts + boundaries)]
    return grammar.parse_words(pack, words)[0].phrase
