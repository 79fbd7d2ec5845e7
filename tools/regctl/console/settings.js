// The settings form. Only what was changed is sent, so the rest of the file stays as the owner wrote it.
import { $, callAction, createElement, onSubmit, runWithStatus } from "./dom.js";

const getInputValue = (input) => String(input.type === "checkbox" ? input.checked : input.value);

function createControl({ name, value, choices, min, max }) {
  if (choices.length) {
    const options = choices.map(([choice, label]) => new Option(label, choice, false, choice === value));
    return createElement("select", { name }, ...options);
  }
  if (typeof value === "boolean") return createElement("input", { name, type: "checkbox", checked: value });
  if (typeof value === "number") return createElement("input", { name, type: "number", value, min, max, required: true });
  return createElement("input", { name, value: value ?? "" });
}

function createField(description) {
  const input = createControl(description);
  input.dataset.saved = getInputValue(input);
  return createElement("label", { title: description.name }, description.label, input);
}

async function submitSettings(changes) {
  const { sections, notes } = await callAction("update_settings", { changes });
  $("settings-fields").replaceChildren(
    ...sections.map(({ title, fields }) => createElement("fieldset", {}, createElement("legend", {}, title), ...fields.map(createField))),
  );
  return notes;
}

function collectChanges() {
  const changed = [...$("settings").querySelectorAll("[name]")].filter((input) => getInputValue(input) !== input.dataset.saved);
  return Object.fromEntries(changed.map((input) => [input.name, getInputValue(input)]));
}

export function showSettings() {
  if (Object.keys(collectChanges()).length) return;
  runWithStatus($("save-settings"), $("settings-result"), "Reading…", async () => (await submitSettings({})).join("\n"));
}

onSubmit($("settings"), () =>
  runWithStatus($("save-settings"), $("settings-result"), "Saving…", async () => ["Saved.", ...(await submitSettings(collectChanges()))].join("\n")));
