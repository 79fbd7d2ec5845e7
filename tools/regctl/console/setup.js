// Set up: the live view with the play area, the level meter and lamps, the background model and the diagnostics.
import { $, callAction, formatCount, toJpegUrl, createElement, onSubmit, createOutlineSvg, sleep, formatPercent, showMessage, runWithStatus } from "./dom.js";
import { showSettings } from "./settings.js";

const POLL_INTERVAL_MS = 250;
const MIN_DRAG_FRACTION = 0.03; // of the image; a shorter drag is a click
const edges = [...document.getElementsByName("edge")];
const sides = [...document.querySelectorAll("[data-side]")];
const roundToPercent = (fraction) => Math.round(1000 * fraction) / 10;

let liveView = {};
let draft = null; // the area and side, from the first change until they are saved
let renderedObjects = "";
let isPolling = false;

export async function open() {
  showSettings();
  if (isPolling) return;
  isPolling = true;
  while (!$("setup-tab").hidden) {
    if (!document.hidden) renderLiveView(await callAction("get_live_view").catch((error) => ({ trouble: error.message })));
    await sleep(POLL_INTERVAL_MS);
  }
  isPolling = false;
}

function renderLiveView(latest) {
  liveView = latest;
  const trouble = liveView.trouble ?? (liveView.picture ? "" : liveView.faults.camera ?? "the camera has given no picture yet");
  $("live-trouble").textContent = trouble && `No live picture: ${trouble}`;
  $("camera").hidden = Boolean(trouble);
  document.body.classList.toggle("is-not-live", Boolean(liveView.trouble));
  for (const part of document.querySelectorAll(".needs-live")) part.inert = Boolean(liveView.trouble);
  if (liveView.trouble) return;
  if (liveView.picture) $("live").src = toJpegUrl(liveView.picture);
  $("level").value = liveView.decibels;
  $("decibels").textContent = `${Math.round(liveView.decibels)} dB`;
  const activeLamps = liveView.listening ? [...liveView.buttons, "light"] : liveView.buttons;
  for (const lamp of $("lamps").children) lamp.classList.toggle("lit", activeLamps.includes(lamp.dataset.lamp));
  $("empty-state").textContent = liveView.empty ? "It has been learned." : "";
  $("forget-empty").hidden = !liveView.empty;
  renderObjects(liveView.things);
  if (!draft) showArea(liveView);
}

function renderObjects(objects) {
  if (JSON.stringify(objects) === renderedObjects) return;
  renderedObjects = JSON.stringify(objects);
  const labels = objects.map(({ name, outline, label_at = outline[0] }) => {
    const [left, top] = label_at.map(formatPercent);
    return createElement("span", { className: "tag", style: { left, top } }, name);
  });
  const inThousandths = objects.map(({ outline }) => outline.map((point) => point.map((fraction) => 1000 * fraction)));
  $("seen").replaceChildren(createOutlineSvg(inThousandths, 1000, 1000), ...labels);
}

function showArea({ area, visitor }) {
  const [left, top, right, bottom] = area;
  $("area").style.inset = [top, 1 - right, 1 - bottom, left].map(formatPercent).join(" ");
  edges.forEach((edge, index) => {
    if (!draft || edge !== document.activeElement) edge.value = roundToPercent(area[index]);
  });
  for (const side of sides) side.ariaPressed = side.dataset.side === visitor;
}

function updateDraft(changes) {
  draft = { area: liveView.area, visitor: liveView.visitor, ...draft, ...changes };
  showArea(draft);
  const warning = liveView.empty ? " Saving a new area or side forgets the learned empty table, which you then learn again." : "";
  showMessage($("area-result"), `Not saved yet.${warning}`, "working");
}

function getPointerFractions(event) {
  const box = $("view").getBoundingClientRect();
  const clamp = (fraction) => Math.min(1, Math.max(0, fraction));
  return [clamp((event.clientX - box.x) / box.width), clamp((event.clientY - box.y) / box.height)];
}

$("view").onpointerdown = (down) => {
  const [x0, y0] = getPointerFractions(down);
  document.activeElement.blur();
  $("view").setPointerCapture(down.pointerId);
  $("view").onpointermove = (move) => {
    const [x, y] = getPointerFractions(move);
    if (Math.hypot(x - x0, y - y0) > MIN_DRAG_FRACTION) updateDraft({ area: [Math.min(x, x0), Math.min(y, y0), Math.max(x, x0), Math.max(y, y0)] });
  };
};
$("view").onlostpointercapture = () => ($("view").onpointermove = null);
for (const side of sides) side.onclick = () => updateDraft({ visitor: side.dataset.side });
$("area-form").oninput = () => updateDraft({ area: edges.map((edge) => edge.value / 100) });

async function calibrate(changes) {
  if (!liveView.idle) throw new Error("a round is going on; try again when it is over");
  return callAction("calibrate", changes);
}

onSubmit($("area-form"), () => runWithStatus($("save-area"), $("area-result"), "Saving, and measuring the light…", async () => {
  // The fields are rounded, so sending them unchanged would count as a new area.
  const isAreaChanged = edges.some((edge, index) => Number(edge.value) !== roundToPercent(liveView.area[index]));
  const area = isAreaChanged ? edges.map((edge) => edge.value).join(",") : null;
  const { objects, advice } = await calibrate({ area, visitor: (draft ?? liveView).visitor });
  draft = null;
  return `Saved. It sees ${formatCount(objects, "thing")} in the play area.\n${advice.join("\n") || "Light and focus look good."}`;
}));

$("learn-empty").onclick = () => runWithStatus($("learn-empty"), $("empty-result"), "Keep your hands out of view…", async () => {
  const { advice } = await calibrate({ empty: true });
  return ["Learned. You can put the things back.", ...advice].join("\n");
});
$("forget-empty").onclick = () => runWithStatus($("forget-empty"), $("empty-result"), "Forgetting…", async () => {
  await calibrate({ forget_empty: true });
  return "Forgotten.";
});
$("speak").onclick = () => runWithStatus($("speak"), $("speak-result"), "Asking…", async () => {
  await callAction("speak");
  return "It is saying its volume. If you hear nothing, name another speaker in the settings.";
});
$("doctor").onclick = () => runWithStatus($("doctor"), $("doctor-result"), "Checking…", async () => {
  const findings = Object.entries(await callAction("run_doctor"));
  $("findings").replaceChildren(...findings.flatMap(([part, { ok, detail }]) => [
    createElement("dt", { className: ok ? "good" : "bad" }, `${ok ? "✓" : "✗"} ${part}`),
    createElement("dd", {}, detail),
  ]));
  const failed = findings.filter(([, { ok }]) => !ok).map(([part]) => part);
  if (failed.length) throw new Error(`To mend: ${failed.join(", ")}.`);
  return "Nothing needs mending.";
});
