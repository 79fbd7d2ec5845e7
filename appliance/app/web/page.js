// Renders the appliance's state, and sends it presses and typed text.
import { GameButton } from "./buttons.js";
import { isDoubleClick, resetDoubleClick } from "./clicks.js";
import { Microphone, Speaker } from "./audio.js";
import { TableView } from "./table.js";
import { renderConversation } from "./conversation.js";
import { getText, strings } from "./strings.js";

const IMAGE_TAG = "P".charCodeAt(0);
const $ = (id) => document.getElementById(id);

let socket;
let state = null; // null while the appliance is unreachable
let microphoneError = "";
const sendRaw = (data) => socket?.readyState === WebSocket.OPEN && socket.send(data);
const sendMessage = (message) => sendRaw(JSON.stringify(message));
const table = new TableView($("table"), $("image"), $("marks"), sendMessage);
const speaker = new Speaker();
const microphone = new Microphone(sendRaw, () => {
  microphoneError = getText("microphone_lost");
  renderControls();
});

function connectSocket() {
  socket = new WebSocket(`ws://${location.host}/live`);
  socket.binaryType = "arraybuffer";
  socket.onmessage = ({ data }) => {
    if (typeof data === "string") renderState(JSON.parse(data));
    else if (new Uint8Array(data)[0] === IMAGE_TAG) table.renderImage(data.slice(1));
    else speaker.play(data.slice(1));
  };
  socket.onclose = () => {
    state = null;
    table.endDrag();
    speaker.stop();
    microphone.stop();
    renderControls();
    setTimeout(connectSocket, 1000);
  };
}

function renderState(nextState) {
  const hasModeChanged = nextState.button_mode !== state?.button_mode;
  const expectsText = hasModeChanged && ["describe", "teach"].includes(nextState.button_mode);
  state = nextState;
  document.body.dataset.game = state.game;
  document.body.classList.toggle("is-demo", Boolean(state.table));
  $("title").textContent = strings.titles[state.game] ?? strings.titles.idle;
  $("text").placeholder = getText(state.expects_name ? "type_a_name" : "type_here");
  $("put-back").hidden = !state.lifted;
  $("shuffle").hidden = state.table !== "rendered";
  $("shuffle-objects").hidden = $("shuffle-crowded").hidden = !state.everyday;
  renderControls();
  table.renderObjects(state);
  renderConversation(state);
  // On a touch screen the focus would open a keyboard over the table.
  if (expectsText && matchMedia("(pointer: fine)").matches && !table.hasFocus) $("text").focus();
}

function getButtonLabels() {
  const { green, red } = state?.button_games ?? { green: "find", red: "guide" };
  const getGameLabel = (name) => strings.games[name] ?? [name, ""];
  return { green: getGameLabel(green), red: getGameLabel(red), ...(strings.buttons[state?.button_mode] ?? strings.buttons.idle) };
}

const shouldSendText = () => Boolean($("text").value.trim() && getButtonLabels().typed);

function renderControls() {
  document.body.classList.toggle("is-stopped", !state);
  const notices = state ? [...state.faults, ...(state.missing ?? []), microphoneError] : [getText("stopped")];
  $("notice").textContent = notices.filter(Boolean).join("\n");
  $("notice").hidden = !$("notice").textContent;
  // In the demo, audio is decoded only while some page's microphone is on.
  const isListening = state?.listening && (!state.table || state.microphone || microphone.isOn);
  $("indicator").textContent = isListening ? getText("listening") : state?.speaking ? getText("speaking") : "";
  $("indicator").className = isListening ? "listening" : "";
  $("hint").textContent = strings.hints[table.hasFocus ? "keyboard" : state?.table] ?? "";
  $("microphone").disabled = !state?.has_recogniser;
  $("microphone").ariaPressed = microphone.isOn;
  $("green").disabled = $("red").disabled = !state;
  greenButton.setLabel(shouldSendText() ? getButtonLabels().typed : getButtonLabels().green);
  redButton.setLabel(getButtonLabels().red);
}

function sendText(messageType) {
  sendMessage({ do: messageType, text: $("text").value.trim() });
  $("text").value = "";
  renderControls();
}

// The second click of a double click is dropped here, where network latency cannot distort its timing.
// A press carries the context that was shown, so the server can drop one that was meant for an earlier prompt.
function getPressAction(button, event, overrideAction) {
  if (isDoubleClick(button, event) && !state?.repeatable_buttons.includes(button)) return null;
  const message = { do: "press", button, context: state?.button_context };
  return overrideAction || (() => sendMessage(message));
}

// Typed text changes the prompt, so in a game it is sent without a press, which would answer an unseen prompt.
const submitText = () => sendText(state?.expects_name ? "name" : "say");
const greenButton = new GameButton(
  $("green"),
  (event) => getPressAction("green", event, shouldSendText() && submitText),
);
const leaveRound = () => sendMessage({ do: "hold", button: "red" });
const redButton = new GameButton(
  $("red"),
  (event) => getPressAction("red", event, getButtonLabels().leaves && leaveRound),
  () => (state?.is_in_round ? leaveRound : null),
);

// Typing must never activate a button: a click does not focus one, and any character focuses the text box.
addEventListener("mousedown", (event) => event.target.closest("button, #table") && event.preventDefault());
addEventListener("keydown", (event) => {
  const isCharacter = [...event.key].length === 1 && event.key !== " " && !event.ctrlKey && !event.metaKey;
  if (event.key === "Escape" || (isCharacter && event.target !== $("text"))) document.activeElement.blur();
  if (isCharacter) $("text").focus();
});
for (const type of ["focusin", "focusout"]) $("table").addEventListener(type, () => setTimeout(renderControls));

$("typing").onsubmit = (event) => {
  event.preventDefault();
  if (!isDoubleClick("typing", event)) sendText("say");
};
$("text").onkeydown = (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
};
$("text").oninput = () => {
  resetDoubleClick();
  sendMessage({ do: "typing", text: $("text").value });
  renderControls();
};
$("microphone").onclick = async (event) => {
  if (event.detail > 1) return; // the second click of a double click would toggle it back
  microphoneError = "";
  try {
    await (microphone.isOn ? microphone.stop() : microphone.start());
  } catch (error) {
    microphoneError = getText("no_microphone", { cause: error.message });
  }
  renderControls();
};
for (const [id, message] of Object.entries({
  "put-back": { do: "put_back" },
  shuffle: { do: "shuffle" },
  "shuffle-objects": { do: "shuffle", text: "things" },
  "shuffle-crowded": { do: "shuffle", text: "crowded" },
  teach: { do: "teach" },
})) {
  $(id).onclick = (event) => isDoubleClick(id, event) || sendMessage(message);
}
$("image").alt = getText("picture");

connectSocket();
