"""Validate a language pack at load time, so that a missing entry cannot cause a crash or a misparse in play."""

from collections.abc import Mapping, Sequence
from string import Formatter

# docs/language.md explains each kind of item. The parser requires all of these.
BARE_KINDS = frozenset("stop det is it of like with and or not repair pick head table to from yours".split())
VALUED_KINDS = frozenset("word place number letter rank nth extreme rel view".split())
OPTIONAL_KINDS = frozenset({"than", "same", "way"})  # each takes a value

# The required prompt ids, keyed by the slots of their templates.
PROMPT_IDS_BY_SLOTS = {
    (): """
        ask_name piece them picked guide_pick_them_up find_yes_or_no
        thing it that_group around greeting take_your_time invite empty put_back spread left_round timed_out
        table_changed moved find_intro find_start find_prompt find_by_buttons find_remind find_pardon find_more
        find_nothing find_unknown find_help find_restart find_found find_show_me ask_colour ask_shape ask_place
        guide_intro guide_repair guide_landmark guide_pick_up guide_show_me guide_remind guide_check guide_help
        guide_restart guide_won teach_intro teach_ask teach_pick_up teach_no_name teach_help teach_again teach_kept
        teach_unseen teach_unlearnable
        teach_unhearable menu_intro menu_louder menu_quieter menu_strategy menu_recalibrate menu_teach
        menu_shut_down menu_sure menu_empty_table menu_leave menu_closed recalibrating
        table_learned table_learned_with_things hand_in_view guide_covered find_looking shutting_down
        cannot_shut_down fault_camera fault_dark fault_journal fault_calibration fault_microphone fault_speaker
        fault_buttons fault_disk fault_clock fault_settings fault_display fault_models
        fault_vision fault_grounding fault_recogniser fault_voice fault_storage
        can_see can_hear can_speak mended invite_any
        study_consent study_next_round study_rating study_thanks
    """,
    ("phrase",): """
        that those
        the find_absent find_guess find_thanks ask_whether guide_first guide_next guide_other guide_last
        guide_other_last guide_whole guide_then guide_yes guide_no guide_which guide_check_landmark guide_lost
    """,
    ("first", "second"): """two_colours""",
    ("things",): """group""",
    ("type",): """a_type an_type any_type""",
    ("word",): """teach_confirm""",
    ("level",): """volume""",
    ("name",): """strategy""",
}


def validate_grammar(grammar: Mapping[str, Sequence[str]]) -> None:
    """Raise ValueError if `grammar` (meaning to phrase patterns) is malformed or lacks a required kind."""
    kinds = set()
    for meaning, patterns in grammar.items():
        for item in meaning.split():
            kind, _, value = item.partition(":")
            if kind not in BARE_KINDS | VALUED_KINDS | OPTIONAL_KINDS:
                raise ValueError(f"{meaning!r} has the unknown kind {kind!r}")
            if ":" in value or not (value or kind in BARE_KINDS) or (kind == "nth" and not value.isdecimal()):
                raise ValueError(f"{meaning!r} needs one valid value after {kind}:")
            if patterns:
                kinds.add(kind)
        if unbalanced := [pattern for pattern in patterns if pattern.count("(") != pattern.count(")")]:
            raise ValueError(f"the brackets in {unbalanced[0]!r} do not match")
    if missing := sorted((BARE_KINDS | VALUED_KINDS) - kinds):
        raise ValueError(f"no phrase has the kind {missing[0]!r}")


def validate_prompts(prompts: Mapping[str, Sequence[str]]) -> None:
    """Raise ValueError if `prompts` (id to templates) lacks a required id, or a template has the wrong slots."""
    for slots, prompt_ids in PROMPT_IDS_BY_SLOTS.items():
        for prompt_id in prompt_ids.split():
            if not prompts.get(prompt_id):
                raise ValueError(f"the prompt {prompt_id!r} is missing")
            for template in prompts[prompt_id]:
                if {slot for _, slot, _, _ in Formatter().parse(template) if slot is not None} != set(slots):
                    raise ValueError(f"the prompt {prompt_id!r} must have the slots {list(slots)}")
