// DOM and request helpers for all sections. Strings are inserted as text nodes, never as HTML.
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const STOPPED_MESSAGE = "The console has stopped. Start it again, and open the new address that it prints.";

export const $ = (id) => document.getElementById(id);
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const toJpegUrl = (base64) => `data:image/jpeg;base64,${base64}`;
export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const formatPercent = (fraction) => `${100 * fraction}%`;
export const formatTime = (isoTime) => new Date(isoTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function createElement(tag, properties = {}, ...children) {
  const { style, ...rest } = properties;
  const element = Object.assign(document.createElement(tag), rest);
  Object.assign(element.style, style);
  element.append(...children.filter(Boolean));
  return element;
}

// Returns an SVG overlay with one polygon per outline, for an image of `width` by `height` pixels.
export function createOutlineSvg(outlines, width, height) {
  const svg = document.createElementNS(SVG_NAMESPACE, "svg");
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  svg.setAttribute("preserveAspectRatio", "none");
  for (const outline of outlines) svg.appendChild(document.createElementNS(SVG_NAMESPACE, "polygon")).setAttribute("points", outline.join(" "));
  return svg;
}

export async function callAction(action, values = {}) {
  const response = await fetch(`do/${action}`, { method: "POST", body: JSON.stringify(values) }).catch(() => null);
  if (!response || response.status === 404) throw new Error(STOPPED_MESSAGE);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export function showMessage(output, text, className = "") {
  output.textContent = text.charAt(0).toUpperCase() + text.slice(1);
  output.className = className;
}

// Disables `button` while `operation` runs, and shows its returned message or its error in `output`.
export async function runWithStatus(button, output, progressText, operation) {
  if (button) button.disabled = true;
  showMessage(output, progressText, "working");
  try {
    showMessage(output, (await operation()) ?? "");
  } catch (error) {
    showMessage(output, error.message, "bad");
  }
  if (button) button.disabled = false;
}

// Sends an action that may answer with a question instead of saving. `onSaved` takes the answer, and returns the message.
export async function saveWithConfirmation(button, output, action, values, onSaved) {
  let question;
  await runWithStatus(button, output, "Saving…", async () => {
    const result = await callAction(action, values);
    question = result.question;
    return question ? "" : onSaved(result);
  });
  if (!question) return;
  const confirm = () => saveWithConfirmation(button, output, action, { ...values, confirmed: true }, onSaved);
  showMessage(output, question, "question");
  output.append(createElement("span", { className: "row" },
    createElement("button", { type: "button", onclick: () => showMessage(output, "Not saved.", "working") }, "No"),
    createElement("button", { type: "button", onclick: confirm }, "Yes, teach it")));
}

export function onSubmit(form, handler) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    handler();
  });
}

// For irreversible actions: the first click shows `question`, and a later one calls `handler`. A double click is ignored.
export function onSecondClick(button, question, handler) {
  const label = button.textContent;
  const setArmed = (isArmed) => {
    button.classList.toggle("armed", isArmed);
    button.textContent = isArmed ? question : label;
  };
  button.onblur = () => setArmed(false);
  button.onclick = (event) => {
    if (event.detail > 1) return;
    const isArmed = button.classList.contains("armed");
    setArmed(!isArmed);
    if (isArmed) handler();
  };
}

export const consoleInfo = await callAction("get_info");
