// The conversation: the current prompt in large type, below the earlier entries. All text is set as textContent.
import { getText } from "./strings.js";

const MIN_FONT_SCALE = 0.4;
const $ = (id) => document.getElementById(id);

export function renderConversation({ transcript, partial, outcome, put_back_request: putBackRequest }) {
  const promptIndex = transcript.findLastIndex(({ speaker }) => speaker === "device");
  const prompt = transcript[promptIndex];
  setText($("prompt"), prompt?.text ?? getText("welcome"));
  $("prompt").dataset.promptIds = prompt?.prompt_ids.join(" ") ?? "";
  $("prompt").classList.toggle("won", ["won", "taught"].includes(outcome));
  $("transcript").replaceChildren(...transcript.slice(0, Math.max(promptIndex, 0)).map(createTranscriptItem));
  const replies = transcript.slice(promptIndex + 1).filter(({ speaker }) => speaker === "visitor");
  $("partial").textContent = [...replies.map(({ text }) => text), partial].join(" ").trim();
  setText($("aside"), putBackRequest);
  fitFontSize();
}

// A screen reader announces a live region again on every assignment.
function setText(element, content) {
  if (element.textContent !== content) element.textContent = content;
}

function createTranscriptItem({ speaker, text }) {
  const isPress = speaker === "button" && ["green", "red"].includes(text);
  const className = isPress ? `button ${text}` : speaker;
  return Object.assign(document.createElement("li"), { textContent: isPress ? getText(text) : text, className });
}

function fitFontSize() {
  const element = $("current-turn");
  for (let scale = 1; scale >= MIN_FONT_SCALE; scale -= 0.1) {
    element.style.setProperty("--font-scale", scale);
    if (element.scrollHeight <= element.clientHeight + 1) break;
  }
}

new ResizeObserver(fitFontSize).observe($("conversation"));
