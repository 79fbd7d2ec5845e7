"""Convert typed text to the event that the games handle."""

import unicodedata

from appliance.core.events import TranscriptEvent
from appliance.language.affirmations import load_affirmation_parser
from appliance.language.words import tokenise

APPROVING_SYMBOLS = frozenset("👍👌👏🎉✅✔✓🙂😊😀😃😄❤")


def parse_typed_turn(text: str, language: str, final: bool = True) -> TranscriptEvent:
    """Tokenise `text` in `language`, and mark it uncertain for what tokens omit: a question mark, or "👎"."""
    words = tuple(tokenise(text))
    is_rhetorical = load_affirmation_parser(language).has_rhetorical_question(words)
    is_question = "?" in unicodedata.normalize("NFKC", text) and not is_rhetorical
    has_other_symbol = any(unicodedata.category(char) == "So" and char not in APPROVING_SYMBOLS for char in text)
    return TranscriptEvent(words, final, typed=True, is_uncertain=is_question or has_other_symbol, language=language)
