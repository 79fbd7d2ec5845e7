// The entry point: section navigation, and polling of the device's health.
import { $, consoleInfo, callAction, createElement, sleep } from "./dom.js";
import * as review from "./review.js";
import * as setup from "./setup.js";
import * as study from "./study.js";
import * as teach from "./teach.js";

const SECTIONS = { setup, teach, review, study };
const HEALTH_INTERVAL_MS = 30000; // each check is a new process on the device

function showSection() {
  const requested = location.hash.slice(1);
  const visible = Object.hasOwn(SECTIONS, requested) ? requested : "setup";
  for (const name in SECTIONS) $(`${name}-tab`).hidden = name !== visible;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${visible}` ? "page" : null;
  SECTIONS[visible].open();
}

function showHealth(label, isHealthy, lines) {
  $("health").textContent = label;
  $("health").className = isHealthy ? "good" : "";
  $("faults").replaceChildren(...lines.map((line) => createElement("li", {}, line)));
}

async function checkHealth() {
  try {
    const { running, healthy, faults, warnings } = await callAction("get_status");
    const lines = [...Object.entries(faults).map(([part, fault]) => `${part}: ${fault}`), ...warnings];
    showHealth(!running ? "Not running" : healthy ? "Running" : "Running, with a fault", running && healthy, lines);
  } catch (error) {
    showHealth("Cannot be reached", false, [error.message]);
  }
}

$("device").textContent = $("device").title = consoleInfo.device;
addEventListener("hashchange", showSection);
showSection();
for (;;) {
  if (!document.hidden) await checkHealth();
  await sleep(HEALTH_INTERVAL_MS);
}
