// The result of training: what was learned, the gate's scores, and the rounds that failed it.
import { createFaultyRoundCard } from "./cards.js";
import { $, formatCount, createElement } from "./dom.js";

const GATE_TESTS = {
  held_out: "Find, on rounds kept out of training",
  checks: "Find, on its standing checks",
  guide: "Guide, with simulated listeners",
};
const BASELINES = { base: "the bundle it was trained on", shipped: "the shipped bundle" };

function formatComparison(scores, test) {
  const formatScore = (name) => `${Math.round(100 * scores[name])}%`;
  const baselines = Object.entries(BASELINES).filter(([baseline]) => `${test}_${baseline}` in scores);
  return [`${formatScore(test)} right`, ...baselines.map(([baseline, name]) => `${name} gets ${formatScore(`${test}_${baseline}`)}`)].join("; ");
}

// `trainAgain` takes the arguments of the action `train`. Earlier exclusions are repeated until a bundle records them.
function createFaultList({ faulty_rounds, unconfirmed_round_ids, excluded_round_ids }, trainAgain) {
  if (!faulty_rounds.length) return [];
  const createCard = (round) => createFaultyRoundCard(round, unconfirmed_round_ids.includes(round.id) && createElement("button", {
    onclick: () => trainAgain({ excluded_round_ids, confirmed_round_ids: [round.id] }),
  }, "It is right: learn it"));
  const faultyIds = faulty_rounds.map(({ id }) => id);
  return [
    createElement("h3", {}, `${formatCount(faultyIds.length, "round")} at fault`),
    createElement("div", { id: "faulty-rounds", className: "cards" }, ...faulty_rounds.map(createCard)),
    createElement("button", {
      id: "leave-out", className: "main", onclick: () => trainAgain({ excluded_round_ids: [...excluded_round_ids, ...faultyIds] }),
    }, `Leave ${faultyIds.length === 1 ? "it" : "them"} out and train again`),
    createElement("p", { className: "help" }, "A round that is left out stays under Review, and counts again once you mend it."),
  ];
}

export function showVerdict(verdict, trainAgain) {
  const { passed, lessons, new_words, unhearable, notes, scores } = verdict;
  const lists = passed ? { "Taught": lessons, "New words": new_words, "Cannot be heard": unhearable } : {};
  const createDefinitionList = (pairs) => createElement("dl", {}, ...pairs.flatMap(([name, value]) => [createElement("dt", {}, name), createElement("dd", {}, value)]));
  const scoreRows = Object.entries(GATE_TESTS).filter(([test]) => test in scores).map(([test, title]) => [title, formatComparison(scores, test)]);
  $("verdict").replaceChildren(
    ...createFaultList(verdict, trainAgain),
    createDefinitionList(Object.entries(lists).filter(([, words]) => words.length).map(([name, words]) => [name, words.join(", ")])),
    ...notes.map((note) => createElement("p", { className: "help" }, note)),
    createElement("details", {}, createElement("summary", {}, "The gate's scores"), createDefinitionList(scoreRows)),
  );
}
