// Rounds and lessons as cards, which are corrected or dropped in place.
import { consoleInfo, callAction, formatCount, formatTime, createElement, onSecondClick, onSubmit, createOutlineSvg, formatPercent, saveWithConfirmation, showMessage, runWithStatus } from "./dom.js";

export const OUTCOMES = {
  won: "Won", lost: "Lost", left: "Left", timed_out: "Timed out", table_changed: "The table changed", taught: "Taught",
};
const GAMES = { find: "Find", guide: "Guide", teach: "Lesson" };
const PROOFS = { "pick-up": "picked up", press: "confirmed by a press", owner: "marked by you" };

// Fills `container` with the first page of the rounds that match `filter`, and a button for the next page.
export async function showCards(container, filter, createCard, noun) {
  const { total, rounds } = await callAction("list_rounds", filter);
  container.replaceChildren(...rounds.map(createCard));
  if (!total) container.append(createElement("p", { className: "help" }, `There are no ${noun}s here yet.`));
  appendMoreButton(container, filter, createCard, noun, total);
  return total;
}

function appendMoreButton(container, filter, createCard, noun, total) {
  const countCards = () => container.querySelectorAll("article").length;
  if (countCards() >= total) return;
  const moreButton = container.appendChild(createElement("button", {}, `Show more (${formatCount(total - countCards(), `earlier ${noun}`)})`));
  const output = container.appendChild(createElement("output"));
  moreButton.onclick = () => runWithStatus(moreButton, output, "", async () => {
    const next = await callAction("list_rounds", { ...filter, start: countCards() });
    moreButton.remove();
    output.remove();
    container.append(...next.rounds.map(createCard));
    appendMoreButton(container, filter, createCard, noun, next.total);
  });
}

// If `onSelect` is given, a click on an object's marker calls it with that object's id.
function createRoundImage(round, onSelect) {
  const frame = createElement("div", { className: "picture", style: { aspectRatio: round.width / round.height } });
  if (round.image_id) frame.append(createElement("img", { src: `image/${round.image_id}`, alt: "The table in this round", loading: "lazy" }));
  if (round.image_id && round.outline?.length) {
    frame.append(createOutlineSvg([round.outline], round.width, round.height));
    return frame;
  }
  const markers = round.objects.map(({ id, x, y, rgb }) => createElement("button", {
    type: "button", className: "spot", disabled: !onSelect, ariaLabel: `Thing ${id}`, ariaPressed: id === round.target,
    style: { left: formatPercent(x / round.width), top: formatPercent(y / round.height), background: `rgb(${rgb.join(" ")})` },
    onclick: (event) => {
      for (const marker of markers) marker.ariaPressed = marker === event.target;
      onSelect(id);
    },
  }));
  frame.append(...markers);
  return frame;
}

const formatRoundTime = (round) => (round.time ? formatTime(round.time) : "");

function createDropButton(round, article, output, label, onDropped = () => {}) {
  const button = createElement("button", { type: "button", className: "drop" }, label);
  onSecondClick(button, "Delete its words and picture?", () => runWithStatus(button, output, "Dropping…", async () => {
    await callAction("correct", { round_id: round.id, drop: true });
    article.remove();
    onDropped();
  }));
  return button;
}

export function createLessonCard(round, onDropped) {
  const [article, output] = [createElement("article"), createElement("output")];
  const undo = createDropButton(round, article, output, "Undo", onDropped);
  article.append(createRoundImage(round), createElement("h3", {}, round.text), createElement("small", {}, formatRoundTime(round)), undo, output);
  return article;
}

export function createFaultyRoundCard(round, button) {
  const details = [GAMES[round.game], formatRoundTime(round), round.id.slice(0, 8)].filter(Boolean).join(" · ");
  return createElement("article", {}, createRoundImage(round), createElement("h3", {}, round.text || "Answers to Guide"), createElement("small", {}, details), button);
}

export function createRoundCard(round) {
  const [article, output] = [createElement("article"), createElement("output")];
  const correction = {};
  const setTarget = (target) => {
    correction.target = target;
    saveButton.disabled = false;
  };
  const textInput = createElement("input", {
    value: round.text, maxLength: 1000, ariaLabel: "What was said", placeholder: "What was said",
    oninput: () => {
      correction.text = textInput.value;
      showMessage(output, ""); // a question was about the earlier text
      saveButton.disabled = false;
    },
  });
  const saveButton = createElement("button", { className: "main", disabled: true }, "Save");
  const drop = createDropButton(round, article, output, "Drop");
  // In Guide the device chose both the target and the words, so there is nothing to correct.
  const form = createElement("form", { className: "row" }, ...(round.game === "guide" ? [drop] : [textInput, saveButton, drop]));
  onSubmit(form, () => saveWithConfirmation(saveButton, output, "correct", { round_id: round.id, ...correction }, ({ round: stored }) => {
    const card = createRoundCard(stored);
    const isLearnable = stored.target !== null && stored.text.trim();
    showMessage(card.querySelector("output"), `Mended. ${isLearnable ? "The next training learns from it." : "Training needs both its words and its target."}`);
    article.replaceWith(card);
    card.tabIndex = -1;
    card.focus({ preventScroll: true });
  }));
  const target = round.target === null ? "what was meant is not known" : `the ring marks the target${round.proof ? `, ${PROOFS[round.proof]}` : ""}`;
  const details = [formatRoundTime(round), round.id.slice(0, 8), consoleInfo.conditions.guide[round.strategy], round.game !== "teach" && target];
  article.append(
    createElement("h3", {}, `${GAMES[round.game]}: ${(OUTCOMES[round.outcome] ?? "unfinished").toLowerCase()}`),
    createRoundImage(round, round.game === "find" ? setTarget : null),
    createElement("small", {}, details.filter(Boolean).join(" · ")),
    createElement("ol", {}, ...round.lines.map(({ who: speaker, text }) => createElement("li", {}, createElement("b", {}, speaker), text))),
    form,
    output,
  );
  return article;
}
