// The image of the table, the belief overlay, and pointer and keyboard input on a simulated table.
import { isDoubleClick } from "./clicks.js";
import { getText } from "./strings.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const MIN_DRAG_PIXELS = 6;
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const GRID_SIZE = 12; // intervals on each side of a bounding box, in the search for an interior point

export class TableView {
  constructor(container, image, marks, sendMessage) {
    Object.assign(this, { container, image, marks, sendMessage, shapes: new Map() });
    marks.onkeydown = (event) => this.handleKey(event);
    container.onpointerdown = (event) => {
      if (!this.isSimulated || event.button !== 0 || event.target.matches("button")) return;
      if (!event.isPrimary || isDoubleClick(null, event)) return;
      this.drag = { x: event.clientX, y: event.clientY, hasMoved: false, lastEvent: event };
      container.setPointerCapture(event.pointerId);
      this.sendPointerMessage("grab", event);
    };
    container.onpointermove = (event) => {
      if (!this.isDragEvent(event)) return;
      this.drag.lastEvent = event;
      this.drag.hasMoved ||= Math.hypot(event.clientX - this.drag.x, event.clientY - this.drag.y) > MIN_DRAG_PIXELS;
      if (this.drag.hasMoved) this.sendPointerMessage("drag", event);
    };
    container.onpointerup = (event) => {
      if (!this.isDragEvent(event)) return;
      this.sendPointerMessage(this.drag.hasMoved ? "drop" : "lift", event);
      this.drag = null;
    };
    container.onpointercancel = container.onlostpointercapture = (event) => {
      if (this.isDragEvent(event)) this.endDrag();
    };
    addEventListener("blur", () => this.endDrag());
  }

  isDragEvent(event) {
    return event.pointerId === this.drag?.lastEvent.pointerId;
  }

  // Drops any held piece at the last known position, since a cancel event has no reliable coordinates.
  endDrag() {
    if (this.drag) this.sendPointerMessage("drop", this.drag.lastEvent);
    this.drag = null;
  }

  get hasFocus() {
    return this.marks.contains(document.activeElement);
  }

  handleKey(event) {
    const shape = event.target;
    if (event.key in ARROW_DIRECTIONS) this.findNeighbour(shape.obj, ARROW_DIRECTIONS[event.key])?.focus();
    if (!["Enter", " "].includes(event.key) || event.repeat) return;
    const { x, y } = findInteriorPoint(shape);
    const { width, height } = this.marks.viewBox.baseVal;
    for (const messageType of ["grab", "lift"]) this.sendMessage({ do: messageType, x: x / width, y: y / height });
  }

  // Returns the nearest shape in the direction [dx, dy]. A lateral offset has twice the weight.
  findNeighbour(origin, [dx, dy]) {
    const getAxialOffset = ({ obj }) => (obj.x - origin.x) * dx + (obj.y - origin.y) * dy;
    const getLateralOffset = ({ obj }) => Math.abs((obj.x - origin.x) * dy - (obj.y - origin.y) * dx);
    const getCost = (shape) => getAxialOffset(shape) + 2 * getLateralOffset(shape);
    const candidates = [...this.shapes.values()].filter((shape) => getAxialOffset(shape) > 0);
    return candidates.sort((a, b) => getCost(a) - getCost(b))[0];
  }

  sendPointerMessage(messageType, event) {
    const box = this.container.getBoundingClientRect();
    const clamp = (value) => Math.min(1, Math.max(0, value));
    const [x, y] = [clamp((event.clientX - box.x) / box.width), clamp((event.clientY - box.y) / box.height)];
    this.sendMessage({ do: messageType, x, y });
  }

  appendMark(tagName) {
    return this.marks.appendChild(document.createElementNS(SVG_NAMESPACE, tagName));
  }

  renderImage(bytes) {
    URL.revokeObjectURL(this.image.src);
    this.image.src = URL.createObjectURL(new Blob([bytes], { type: "image/jpeg" }));
  }

  renderObjects({ objects, width, height, guess, table }) {
    this.isSimulated = ["rendered", "photo"].includes(table);
    this.container.style.setProperty("--aspect", width / height);
    this.marks.setAttribute("viewBox", `0 0 ${width} ${height}`);
    const maxProbability = Math.max(...objects.map((obj) => obj.probability ?? 0));
    const currentIds = new Set(objects.map((obj) => obj.id));
    for (const [id, shape] of this.shapes) if (!currentIds.has(id)) this.shapes.delete(id) && shape.remove();
    this.marks.querySelectorAll("text").forEach((label) => label.remove());
    for (const obj of objects) {
      const shape = this.shapes.get(obj.id) ?? this.appendMark("polygon");
      this.shapes.set(obj.id, shape);
      const ratio = obj.probability === null ? null : obj.probability / maxProbability;
      shape.obj = obj;
      shape.dataset.id = obj.id;
      if (this.isSimulated) {
        const [x, y] = [obj.x / width, obj.y / height].map((fraction) => Math.round(100 * fraction));
        Object.assign(shape, { tabIndex: 0, role: "button", ariaLabel: getText("thing", { x, y }) });
      }
      shape.setAttribute("points", obj.outline.join(" "));
      shape.classList.toggle("guess", obj.id === guess);
      shape.style.strokeWidth = ratio > 0.08 ? `${0.1 + 0.35 * Math.sqrt(obj.probability)}rem` : 0;
      // Improbable objects fade. Darkening them would turn orange into brown while the visitor names colours.
      shape.style.fill = `rgb(235 233 228 / ${ratio === null ? 0 : 0.55 * (1 - Math.sqrt(ratio))})`;
    }
    clipEnclosedShapes([...this.shapes.values()], width, height);
    for (const obj of objects.filter(({ probability }) => probability >= 0.1)) {
      const label = this.appendMark("text");
      const size = width * (0.025 + 0.025 * obj.probability);
      label.textContent = `${Math.round(100 * obj.probability)}%`;
      for (const [name, value] of Object.entries({ x: obj.x, y: obj.y, "font-size": size, "stroke-width": size / 6 })) {
        label.setAttribute(name, value);
      }
    }
  }
}

// The centre of a U or a V is not on the piece. Returns the grid point that is farthest from the exterior of `shape`.
function findInteriorPoint(shape) {
  const box = shape.getBBox();
  const steps = Array.from({ length: GRID_SIZE + 3 }, (_, step) => (step - 1) / GRID_SIZE);
  const points = steps.flatMap((u) => steps.map((v) => new DOMPoint(box.x + u * box.width, box.y + v * box.height)));
  const outside = points.filter((point) => !shape.isPointInFill(point));
  const getDepth = (point) => Math.min(...outside.map((other) => Math.hypot(point.x - other.x, point.y - other.y)));
  return points.reduce((best, point) => (getDepth(point) > getDepth(best) ? point : best));
}

// An outline has no holes, so the fading of a book would otherwise also cover the key that lies on it.
function clipEnclosedShapes(shapes, width, height) {
  const boxes = new Map(shapes.map((shape) => [shape, shape.getBBox()]));
  const encloses = (a, b) => a.x < b.x && a.y < b.y && a.x + a.width > b.x + b.width && a.y + a.height > b.y + b.height;
  for (const [shape, box] of boxes) {
    const enclosed = shapes.filter((other) => encloses(box, boxes.get(other)));
    const holes = enclosed.map(({ obj }) => `M${obj.outline.join(" ")}Z`).join("");
    shape.style.clipPath = holes && `path(evenodd, "M0,0H${width}V${height}H0Z${holes}") view-box`;
  }
}
