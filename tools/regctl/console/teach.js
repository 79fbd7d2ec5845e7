// Teach: select an object, name it, and train.
import { refreshBundles } from "./bundles.js";
import { createLessonCard, showCards } from "./cards.js";
import { $, callAction, toJpegUrl, createElement, onSecondClick, onSubmit, createOutlineSvg, sleep, saveWithConfirmation, showMessage, runWithStatus } from "./dom.js";
import { showVerdict } from "./verdict.js";

const MAX_PHOTO_MB = 45;
const PROGRESS_INTERVAL_MS = 1000;

let selection = null; // the capture_id and object_id

export function open() {
  if (!$("shot").children.length) captureImage($("shoot"), async () => ({}));
  if (!$("train").disabled) pollTraining("get_training_report");
  runWithStatus(null, $("lessons-result"), "", async () => {
    await listLessons();
    if ((await callAction("pull")).pulled) await listLessons();
  });
}

function listLessons() {
  const onDropped = () => showMessage($("lessons-result"), "Undone. If the device has learned it, train and deploy again to unlearn it.");
  return showCards($("lessons"), { outcome: "taught" }, (round) => createLessonCard(round, onDropped), "lesson");
}

let latestRequestId = 0;
function captureImage(button, getSource) {
  const requestId = ++latestRequestId;
  runWithStatus(button, $("shot-result"), "Looking…", async () => {
    const { capture_id, image, objects, width, height } = await callAction("capture_image", await getSource());
    if (requestId !== latestRequestId) return "";
    objects.sort((a, b) => getExtent(b.outline) - getExtent(a.outline)); // so that a key on a book can be clicked
    const svg = createOutlineSvg(objects.map(({ outline }) => outline), width, height);
    [...svg.children].forEach((polygon, index) => {
      Object.assign(polygon, { tabIndex: 0, role: "button", ariaLabel: `Thing ${index + 1}` });
      polygon.onclick = () => selectObject(polygon, { capture_id, object_id: objects[index].id });
      polygon.addEventListener("keyup", (event) => event.key === "Enter" && polygon.onclick());
    });
    $("shot").replaceChildren(createElement("img", { src: toJpegUrl(image), alt: "The things to choose from" }), svg);
    showSelection(null);
    if (!objects.length) throw new Error("vision finds nothing in this picture; lay the thing on a plain surface, apart from others");
  });
}

function getExtent(outline) {
  const getRange = (values) => Math.max(...values) - Math.min(...values);
  return getRange(outline.map(([x]) => x)) * getRange(outline.map(([, y]) => y));
}

function showSelection(newSelection, polygon) {
  selection = newSelection;
  $("naming").hidden = !newSelection;
  $("no-thing").hidden = Boolean(newSelection);
  for (const other of $("shot").querySelectorAll("polygon")) other.classList.toggle("chosen", other === polygon);
}

function selectObject(polygon, newSelection) {
  runWithStatus(null, $("lesson-result"), "", async () => {
    $("preview").src = toJpegUrl((await callAction("render_preview", newSelection)).image);
    showSelection(newSelection, polygon);
    $("name").focus();
  });
}

async function readUpload(file) {
  if (file.size > MAX_PHOTO_MB * 2 ** 20) throw new Error(`${file.name} is larger than ${MAX_PHOTO_MB} MB; scale it down`);
  const reader = new FileReader();
  await new Promise((onload, onerror) => Object.assign(reader, { onload, onerror }).readAsDataURL(file));
  return { photo: reader.result.split(",")[1] ?? "", name: file.name };
}

function pollTraining(action, values = {}) {
  runWithStatus($("train"), $("train-result"), "", async () => {
    $("verdict").replaceChildren();
    let report = await callAction(action, values);
    while (report.step) {
      showMessage($("train-result"), `${report.step}…`, "working");
      await sleep(PROGRESS_INTERVAL_MS);
      report = await callAction("get_training_report");
    }
    refreshBundles();
    if (report.verdict) showVerdict(report.verdict, (choices) => pollTraining("train", choices));
    if (report.error) throw new Error(report.error);
    if (!report.verdict) return "";
    if (!report.verdict.passed) {
      const effect = report.deployed ? "the device has only unlearned what you dropped" : "the device is unchanged";
      throw new Error(`The gate failed, so ${effect}: ${report.verdict.reason}`);
    }
    if (!report.deployed) return "The device already knows all of this, so nothing was deployed.";
    return "The gate passed, and the bundle is deployed. The device takes it up between rounds.";
  });
}

$("shoot").onclick = () => captureImage($("shoot"), async () => ({}));
$("choose-photo").onclick = () => $("photo").click();
$("photo").onchange = () => {
  const [file] = $("photo").files;
  if (file) captureImage($("choose-photo"), () => readUpload(file));
  $("photo").value = "";
};
onSubmit($("naming"), () => saveWithConfirmation($("save-lesson"), $("lesson-result"), "teach", { ...selection, text: $("name").value }, async ({ text }) => {
  $("name").value = "";
  showSelection(null);
  await listLessons();
  return `Saved “${text}”. The device will know it after training.`;
}));
$("name").oninput = () => showMessage($("lesson-result"), ""); // a question was about the earlier text
$("train").onclick = () => pollTraining("train");
onSecondClick($("roll-back"), "Stop using the present bundle?", () => runWithStatus($("roll-back"), $("train-result"), "Going back…", async () => {
  const { active, warnings } = await callAction("roll_back");
  refreshBundles();
  $("verdict").replaceChildren();
  const summary = `The device is back on ${active ? "the bundle before" : "the shipped bundle"}.`;
  return [`${summary} The one that it left is kept under “Bundles on the device”.`, ...warnings].join("\n");
}));
