// Detects the second click of a double click, from a pointer or a key.
const DOUBLE_CLICK_MS = 450; // DOUBLE_PRESS_SECONDS in dialogue/presses.py
const SAME_POSITION_PIXELS = 12;

let previousClick = null;

// Records `event` on `control`, and returns whether it follows the previous input within DOUBLE_CLICK_MS, on the same
// control or at the same position. The position matters where the first click hides its target and exposes another.
export function isDoubleClick(control, event) {
  const previous = previousClick;
  // A keyboard click has no pointer type and no valid coordinates.
  const [x, y] = event.pointerType ? [event.clientX, event.clientY] : [NaN, NaN];
  previousClick = { control, x, y, timeStamp: event.timeStamp };
  if (!previous || event.timeStamp - previous.timeStamp >= DOUBLE_CLICK_MS) return false;
  const isSameControl = control !== null && control === previous.control;
  return isSameControl || Math.hypot(x - previous.x, y - previous.y) < SAME_POSITION_PIXELS;
}

export function resetDoubleClick() {
  previousClick = null;
}
