// Study: start and stop one, show its visitor counts, and link to its report.
import { $, consoleInfo, callAction, formatCount, createElement, onSecondClick, onSubmit, runWithStatus } from "./dom.js";

export function open() {
  runWithStatus($("refresh-study"), $("study-result"), "Fetching…", async () => {
    showStudies(await callAction("list_studies"));
    showStatus(await callAction("get_study_status"));
    if ((await callAction("pull")).pulled) showStudies(await callAction("list_studies"));
  });
}

function showStatus({ running, name, game, conditions, visitors, declined }) {
  $("study-form").hidden = running;
  $("stop-study").hidden = !running;
  $("study-state").textContent = name ? `“${name}” ${running ? "is running" : "has stopped"}.` : "No study has run on this device.";
  const rows = conditions.map((condition) => [formatCount(visitors[condition] ?? 0, "visitor"), consoleInfo.conditions[game][condition]]);
  if (name) rows.push([formatCount(declined, "visitor"), "chose not to take part"]);
  $("study-counts").replaceChildren(...rows.flatMap(([count, label]) => [createElement("dt", {}, count), createElement("dd", {}, label)]));
}

function showStudies({ names }) {
  const createLink = (file, name, label, properties) => createElement("a", { href: `${file}?${new URLSearchParams({ study: name })}`, ...properties }, label);
  $("no-studies").hidden = names.length > 0;
  $("studies").replaceChildren(...names.toReversed().map((name) => createElement("article", {},
    createElement("h3", {}, name),
    createElement("div", { className: "row" },
      createLink("study.html", name, "Open the report", { target: "_blank" }),
      createLink("study-rounds.csv", name, "Rounds as CSV", { download: `${name} rounds.csv` }),
      createLink("study-turns.csv", name, "Turns as CSV", { download: `${name} turns.csv` })))));
}

function showConditions() {
  const game = $("study-game").value;
  $("conditions").replaceChildren(...Object.entries(consoleInfo.conditions[game]).map(([value, label]) =>
    createElement("label", { title: value }, label, createElement("input", { type: "checkbox", value, checked: consoleInfo.defaults[game].includes(value) }))));
}

showConditions();
$("study-rounds").value = consoleInfo.usual_rounds;
$("study-game").onchange = showConditions;
$("refresh-study").onclick = open;
onSubmit($("study-form"), () => runWithStatus($("start-study"), $("study-result"), "Starting…", async () => {
  const conditions = [...$("conditions").querySelectorAll(":checked")].map((box) => box.value);
  if (conditions.length < 2) throw new Error("choose at least two conditions to compare");
  const plan = { name: $("study-name").value, game: $("study-game").value, rounds: Number($("study-rounds").value) };
  showStatus(await callAction("start_study", { ...plan, conditions }));
  return "Started. The next visitor is asked for consent.";
}));
onSecondClick($("stop-study"), "Stop asking visitors?", () => runWithStatus($("stop-study"), $("study-result"), "Stopping…", async () => {
  showStatus(await callAction("stop_study"));
  await callAction("pull");
  showStudies(await callAction("list_studies"));
  return "Stopped.";
}));
