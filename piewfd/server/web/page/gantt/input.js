/** Handles the pointer, the wheel and the keys in the Gantt chart. */

/** @import { Row } from "./rows.js" */
import { byId } from "../base/dom.js";
import { app, update } from "../data/state.js";
import { panBy, zoomBy, zoomTo } from "./axis.js";
import { drawRows } from "./chart.js";
import { isGroup, ROW_PX, rowsOf } from "./rows.js";

const DRAG_PX = 4;
const QUIET_STATES = ["completed", "reused", "queued", "cancelled"];

/** @type {Record<string, string>} */
const VI_KEYS = { h: "ArrowLeft", j: "ArrowDown", k: "ArrowUp", l: "ArrowRight" };

export function listenToGantt() {
  const [gantt, scroller] = [byId("gantt"), byId("scroller")];
  const track = () => (byId("axis").querySelector(".track") ?? gantt).getBoundingClientRect();
  scroller.onscroll = () => app.run && drawRows(app.run, false);
  new ResizeObserver(() => update()).observe(scroller);

  const onwheel = (/** @type {WheelEvent} */ event) => {
    const { left, width } = track();
    const sideways = event.shiftKey
      ? event.deltaX || event.deltaY
      : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
    if (event.ctrlKey || event.metaKey)
      zoomBy(Math.exp(event.deltaY / 300), Math.max((event.clientX - left) / width, 0));
    else if (sideways && app.zoom) panBy(sideways / width);
    else return;
    event.preventDefault();
  };
  gantt.addEventListener("wheel", onwheel, { passive: false });

  let dragged = 0;
  gantt.onpointerdown = () => {
    dragged = 0;
  };
  gantt.onpointermove = ({ buttons, movementX, clientX }) => {
    const { left, width } = track();
    if (buttons !== 1 || clientX < left || !app.zoom) return;
    dragged += Math.abs(movementX);
    panBy(-movementX / width);
  };
  scroller.onclick = ({ target }) => {
    const row = rowAt(target);
    if (!row || dragged > DRAG_PX) return;
    if (target instanceof Element && target.closest(".twisty") && row.isOpen !== undefined) toggle(row);
    else update({ selected: row.id, isInspecting: app.isInspecting || !isGroup(row) });
  };
  scroller.ondblclick = ({ target }) =>
    target instanceof Element && !target.closest(".twisty") && zoomToRow(rowAt(target));
  scroller.onkeydown = (event) => {
    if (!event.ctrlKey && !event.metaKey && !event.altKey && press(event)) event.preventDefault();
  };
}

/** @param {EventTarget | null} target */
function rowAt(target) {
  const id = target instanceof Element && target.closest(".row")?.getAttribute("data-key");
  return app.run && rowsOf(app.run).find((row) => row.id === id);
}

/** @param {Row} row */
function toggle({ id }) {
  const toggled = new Set(app.toggled);
  if (!toggled.delete(id)) toggled.add(id);
  update({ toggled });
}

/** @param {Row | undefined} row */
function zoomToRow(row) {
  if (row && app.run) zoomTo(row.start, row.end ?? app.run.now);
}

/**
 * Selects the row at that index, or the nearest, and scrolls it into view.
 * @param {Row[]} rows
 * @param {number} wanted
 */
function moveTo(rows, wanted) {
  const [index, scroller] = [Math.max(Math.min(wanted, rows.length - 1), 0), byId("scroller")];
  const lowest = (index + 1) * ROW_PX - scroller.clientHeight;
  scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, lowest), index * ROW_PX);
  update({ selected: rows[index]?.id ?? "" });
}

/**
 * Acts on a key, and returns whether the chart uses it.
 * @param {KeyboardEvent} event
 */
function press({ key, shiftKey }) {
  const rows = app.run ? rowsOf(app.run) : [];
  const at = rows.findIndex(({ id }) => id === app.selected);
  const row = rows[at];
  const page = Math.floor(byId("scroller").clientHeight / ROW_PX);
  const isNotable = (/** @type {Row} */ each) => !isGroup(each) && !QUIET_STATES.includes(each.state);
  const parentIndex = () => rows.findLastIndex(({ depth }, index) => index < at && depth < (row?.depth ?? 0));
  /** @type {Record<string, () => unknown>} */
  const effects = {
    ArrowDown: () => moveTo(rows, at + 1),
    ArrowUp: () => moveTo(rows, at - 1),
    PageDown: () => moveTo(rows, at + page),
    PageUp: () => moveTo(rows, at - page),
    Home: () => moveTo(rows, 0),
    End: () => moveTo(rows, rows.length),
    ArrowRight: () =>
      shiftKey ? panBy(0.2) : row?.isOpen === false ? toggle(row) : row?.isOpen && moveTo(rows, at + 1),
    ArrowLeft() {
      if (shiftKey) panBy(-0.2);
      else if (row?.isOpen) toggle(row);
      else if (row?.depth) moveTo(rows, parentIndex());
    },
    Enter: () => update({ isInspecting: !app.isInspecting }),
    z: () => zoomToRow(row),
    n() {
      const next = rows.find((each, index) => index > at && isNotable(each)) ?? rows.find(isNotable);
      if (next) moveTo(rows, rows.indexOf(next));
    },
  };
  const effect = effects[VI_KEYS[key] ?? key];
  effect?.();
  return Boolean(effect);
}
