"""Surface realisation: render a step as a phrase, in the visitor's frame of reference."""

import numpy as np

from appliance.describe.descriptors import COLOUR, LOCATION, SIZE, TYPE
from appliance.describe.graph import (
    AROUND,
    BETWEEN,
    EXTREME,
    ROOT,
    STACKED,
    USES_DESCRIPTOR,
    WITHIN,
    DescriptionGraph,
    Step,
)
from appliance.describe.route import Route
from appliance.language.words import NOUN_SUFFIX


def get_chosen_words(graph: DescriptionGraph, node: int, choice: int) -> list[str]:
    """Return the word of `node` for each descriptor, or "" where `choice` omits the descriptor."""
    return [word if used else "" for word, used in zip(graph.words[node], USES_DESCRIPTOR[choice], strict=True)]


def render_noun_phrase(graph: DescriptionGraph, node: int, choice: int) -> str:
    """Return a definite noun phrase with no location, such as "the small red cross"."""
    return graph.pack.render_prompt("the", phrase=render_bare_phrase(graph, node, choice))


def render_bare_phrase(graph: DescriptionGraph, node: int, choice: int) -> str:
    """Return a noun phrase with no article and no location, such as "small red cross"."""
    pack, words = graph.pack, get_chosen_words(graph, node, choice)
    generic_nouns = {graph.piece_words[member] for member in graph.members[node]}
    generic_noun = generic_nouns.pop() if len(generic_nouns) == 1 else ""
    generic_noun = generic_noun or pack.render_prompt("thing")
    if not graph.is_group[node]:
        noun = pack.naming.types.get(words[TYPE], words[TYPE].removesuffix(NOUN_SUFFIX)) or generic_noun
        template = noun if "{colour}" in noun else "{colour} " + noun
        return _join_words(words[SIZE], *template.format(colour=words[COLOUR], thing=generic_noun).split())
    plural_phrase = _join_words(words[COLOUR], generic_noun + pack.naming.plural_ending)
    if not words[TYPE]:
        return pack.render_prompt("group", things=plural_phrase)
    count = pack.naming.numbers[len(graph.members[node])]
    return pack.naming.group_kinds[words[TYPE]].format(count=count, things=plural_phrase)


def is_plural(graph: DescriptionGraph, node: int, choice: int) -> bool:
    """Return whether `choice` gives the single object `node` a plural noun, such as "scissors"."""
    word = get_chosen_words(graph, node, choice)[TYPE]
    return word in graph.pack.naming.plural_only or word.removesuffix(NOUN_SUFFIX) in graph.nouns.plural_only


def render_support_modifier(graph: DescriptionGraph, node: int) -> str:
    """Return the phrase, such as "on the book", for the entry of `node` in `graph.support_modifiers`."""
    modifier = graph.support_modifiers[node]
    landmark = render_noun_phrase(graph, modifier.landmark, modifier.choice)
    return graph.pack.naming.supports[modifier.relation].format(landmark=landmark)


def render_step_parts(graph: DescriptionGraph, step: Step, landmark: str = "") -> list[str]:
    """Return the noun phrase of `step`, then its spatial modifiers. An empty `landmark` becomes a pronoun."""
    pack, arcs = graph.pack, graph.arcs
    node, kind, word = int(arcs.nodes[step.arc]), arcs.kinds[step.arc], arcs.words[step.arc]
    landmark = landmark or pack.render_prompt("that_group" if graph.is_group[arcs.sources[step.arc]] else "it")
    location = get_chosen_words(graph, node, step.choice)[LOCATION]
    parts = [render_noun_phrase(graph, node, step.choice), pack.naming.places[location] if location else ""]
    if kind == EXTREME:
        is_outermost = (np.delete(graph.margins[word][node], node) > 0).all()
        parts.append((pack.naming.outermost if is_outermost else pack.naming.extremes)[word])
    elif kind == BETWEEN:
        parts.append((pack.naming.relations | pack.naming.supports)[word].format(landmark=landmark))
    elif kind == STACKED:
        parts.append(render_support_modifier(graph, node))
    elif kind == WITHIN:
        parts.append(pack.naming.group_places[word].format(landmark=landmark))
    elif kind == AROUND:
        parts.append(pack.render_prompt("around"))
    return [part for part in parts if part]


def render_step(graph: DescriptionGraph, step: Step, landmark: str = "") -> str:
    """Return the phrase for `step`. `landmark` is its landmark's phrase, by default a pronoun."""
    return " ".join(render_step_parts(graph, step, landmark))


def render_next_step(graph: DescriptionGraph, step: Step, previous: Step | None) -> str:
    """Return the phrase for `step` directly after `previous`, with a pronoun that agrees in number."""
    if previous and is_plural(graph, int(graph.arcs.nodes[previous.arc]), previous.choice):
        return render_step(graph, step, graph.pack.render_prompt("them"))
    return render_step(graph, step)


def render_current_step(route: Route) -> str:
    """Return the phrase for `route.step`. After a reject "it" is ambiguous, so the landmark is named again."""
    graph, step = route.graph, route.step
    if graph.arcs.sources[step.arc] == ROOT or graph.is_group[route.landmark]:
        return render_step(graph, step)
    last_step, accepted = route.history[-1]
    if accepted:
        return render_next_step(graph, step, last_step)
    if route.is_landmark_verified:
        return render_step(graph, step, graph.pack.render_prompt("picked"))
    choice = next(earlier.choice for earlier, was_accepted in reversed(route.history) if was_accepted)
    prompt_id = "those" if is_plural(graph, route.landmark, choice) else "that"
    return render_step(
        graph, step, graph.pack.render_prompt(prompt_id, phrase=render_bare_phrase(graph, route.landmark, choice))
    )


def capitalise_sentence(text: str) -> str:
    """Return `text` with its first character in upper case."""
    return text[:1].upper() + text[1:]


def _join_words(*words: str) -> str:
    return " ".join(word for word in words if word)
