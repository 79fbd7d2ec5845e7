"""Build speak actions that carry the ids of their prompts."""

from appliance.core.events import SpeakAction
from appliance.language.pack import LanguagePack


def create_prompt(pack: LanguagePack, prompt_id: str, variant: int = 0, /, **slots: str) -> SpeakAction:
    """Render `prompt_id` with `slots`. `variant` selects among the prompt's wordings."""
    return SpeakAction(pack.render_prompt(prompt_id, variant, **slots), prompt_ids=(prompt_id,))


def join_prompts(*prompts: SpeakAction | None) -> SpeakAction:
    """Concatenate `prompts`, skipping None, into one utterance. It is private if any part is."""
    parts = [prompt for prompt in prompts if prompt]
    return SpeakAction(
        " ".join(part.text for part in parts),
        private=any(part.private for part in parts),
        prompt_ids=tuple(prompt_id for part in parts for prompt_id in part.prompt_ids),
    )
