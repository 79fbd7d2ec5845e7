// The list of bundles on the device, any of which can be deployed again.
import { $, callAction, formatTime, createElement, showMessage, runWithStatus } from "./dom.js";

function createItem({ sha256, role, deployed_at, taught, fault }) {
  const description = createElement("span", {}, fault || `Taught: ${taught.join(", ") || "no names"}`,
    createElement("small", {}, `${formatTime(deployed_at)} · ${sha256.slice(0, 12)}`));
  if (role === "active") return createElement("li", {}, description, createElement("strong", {}, "In use"));
  const button = createElement("button", { disabled: Boolean(fault) }, "Use again");
  button.onclick = () => runWithStatus(button, $("bundles-result"), "Deploying…", async () => {
    await callAction("restore_bundle", { sha256 });
    $("verdict").replaceChildren();
    showMessage($("train-result"), "");
    await renderBundles();
    return "Deployed. The device takes it up between rounds.";
  });
  return createElement("li", {}, description, button);
}

async function renderBundles() {
  const { bundles } = await callAction("list_bundles");
  $("bundle-list").replaceChildren(...bundles.map(createItem));
  return bundles.length ? "" : "No bundle has been deployed yet.";
}

export function refreshBundles() {
  if ($("bundles").open) runWithStatus(null, $("bundles-result"), "Reading…", renderBundles);
}

$("bundles").ontoggle = refreshBundles;
