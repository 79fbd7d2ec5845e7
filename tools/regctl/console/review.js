// Review: every round, the newest first.
import { OUTCOMES, createRoundCard, showCards } from "./cards.js";
import { $, consoleInfo, callAction, formatCount, runWithStatus } from "./dom.js";

async function listRounds() {
  const filter = { game: $("game").value || null, outcome: $("outcome").value || null };
  const total = await showCards($("rounds"), filter, createRoundCard, "round");
  return total ? `${formatCount(total, "round")}. To mend a round of Find, click the thing that was meant, or change its words.` : "";
}

// Rounds that were pulled earlier are listed even when the device cannot be reached.
export function open() {
  runWithStatus($("pull"), $("review-result"), "Fetching new rounds…", async () => {
    const failure = await callAction("pull").then(() => null, (error) => error);
    const summary = await listRounds();
    if (failure) throw failure;
    return summary;
  });
}

$("rounds-directory").textContent = consoleInfo.rounds;
for (const [outcome, label] of Object.entries(OUTCOMES)) $("outcome").add(new Option(label, outcome));
$("pull").onclick = open;
$("game").onchange = $("outcome").onchange = () => runWithStatus(null, $("review-result"), "Reading…", listRounds);
