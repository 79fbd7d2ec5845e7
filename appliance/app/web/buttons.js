// A game button, for pointer or keyboard. It fires on release, so a scroll or a long press is never a press.
const LONG_PRESS_MS = 1500;
const MAX_POINTER_MOVE_PIXELS = 12;

export class GameButton {
  // Both getters are called on pointerdown or keydown, and return the action for the current label, or null.
  constructor(element, getPressAction, getLongPressAction = () => null) {
    Object.assign(this, { element, getPressAction, getLongPressAction });
    element.onpointerdown = (event) => event.button === 0 && this.handleDown(event);
    element.onpointermove = (event) => {
      const distance = Math.hypot(event.clientX - this.downEvent?.clientX, event.clientY - this.downEvent?.clientY);
      if (distance > MAX_POINTER_MOVE_PIXELS) this.cancelPress();
    };
    element.onpointerup = () => this.handleUp();
    element.onpointercancel = element.onpointerleave = () => this.downEvent?.pointerType && this.cancelPress();
    element.oncontextmenu = (event) => event.preventDefault(); // a long touch would open a menu
    // A click with no pointer comes from Enter or a screen reader.
    element.addEventListener("click", (event) => event.detail === 0 && getPressAction(event)?.());
    element.addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());

    const key = element.querySelector("kbd").textContent;
    addEventListener("keydown", (event) => {
      if (event.key !== key || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      if (!event.repeat) this.handleDown(event);
    });
    addEventListener("keyup", (event) => event.key === key && this.handleUp());
    addEventListener("blur", () => this.cancelPress());
  }

  setLabel([title, detail]) {
    this.element.querySelector("strong").textContent = title;
    this.element.querySelector("span").textContent = detail;
  }

  handleDown(event) {
    this.cancelPress();
    this.downEvent = event;
    this.pressAction = this.getPressAction(event);
    const longPressAction = this.getLongPressAction();
    if (!longPressAction) return;
    this.element.classList.add("holding");
    this.longPressTimer = setTimeout(() => {
      this.cancelPress();
      longPressAction();
    }, LONG_PRESS_MS);
  }

  handleUp() {
    if (this.downEvent) this.pressAction?.();
    this.cancelPress();
  }

  cancelPress() {
    clearTimeout(this.longPressTimer);
    this.element.classList.remove("holding");
    this.downEvent = null;
  }
}
