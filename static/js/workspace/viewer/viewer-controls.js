// The viewer's toolbar, and the wheel and pointer gestures over a scan.

import { createElement, getElement } from "../../common/dom.js";
import { clampNumber } from "../../common/numbers.js";

const WHEEL_STEP_PX = 40; // trackpad scroll distance per slice; a wheel notch is always one slice
const DRAG_STEP_PX = 4; // left-button drag distance per slice
const WINDOW_DRAG_PX = 300; // right-button drag distance that changes width or level by one default window
const PAGE_STEP_SLICES = 10; // moved by Page Up and Page Down
const ZOOM_FACTOR = 1.25; // per key press or wheel notch
const RIGHT_BUTTON = 2;

const getNextOption = (options, current) => options[(options.indexOf(current) + 1) % options.length];

function renderButtonGroup(group, options, selected, onSelect) {
  if ([...group.children].map((button) => button.textContent).join() !== options.join()) {
    group.replaceChildren(
      ...options.map((option) => createElement("button", { onclick: () => onSelect(option) }, option)),
    );
  }
  for (const button of group.children) button.setAttribute("aria-pressed", button.textContent === selected);
}

/** Binds the toolbar and the gestures to `viewer`. */
export function initViewerControls({ viewer, preferences }) {
  const { view } = viewer;
  const sliders = Object.fromEntries(["width", "level", "zoom"].map((name) => [name, getElement(`scan-${name}`)]));
  let accumulatedScrollPx = 0;

  const moveSlice = (offset) => viewer.setSliceIndex(viewer.sliceIndex + offset);
  const setPlane = (plane) => viewer.updateView({ plane, panX: 0, panY: 0 });
  const setModality = (modality) => viewer.updateView({ modality });
  const clampToSlider = (name, value) => clampNumber(value, Number(sliders[name].min), Number(sliders[name].max));

  /** Zooms about the fixed point (x, y), given in frame widths and heights from the frame's center. */
  function setZoom(requestedZoom, x = 0, y = 0) {
    const zoom = clampToSlider("zoom", requestedZoom);
    const computePan = (pan, point) => point - ((point - pan) * zoom) / view.zoom;
    viewer.updateView({ zoom, panX: computePan(view.panX, x), panY: computePan(view.panY, y) });
  }

  function renderToolbar() {
    const hasScans = Boolean(viewer.modality);
    const isGallery = hasScans && (preferences.get("large") ?? false);
    getElement("viewer").hidden = !hasScans;
    getElement("board").classList.toggle("gallery", isGallery);
    getElement("scan-large").setAttribute("aria-pressed", isGallery);
    renderButtonGroup(getElement("scan-modalities"), viewer.modalities, viewer.modality, setModality);
    renderButtonGroup(getElement("scan-planes"), Object.keys(viewer.planes), view.plane, setPlane);
    Object.assign(getElement("scan-slice"), { max: viewer.maxSliceIndex, value: viewer.sliceIndex });
    getElement("scan-number").textContent = viewer.sliceIndex;
    for (const [name, slider] of Object.entries(sliders)) slider.value = view[name];
    getElement("scan-mirror").textContent = view.isNeurological ? "Neurological" : "Radiological";
  }

  function handleWheel(event) {
    const frame = event.target.closest(".scan");
    if (!frame || event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) return;
    event.preventDefault();
    const deltaPx = event.deltaMode
      ? Math.sign(event.deltaY) * WHEEL_STEP_PX
      : clampNumber(event.deltaY, -WHEEL_STEP_PX, WHEEL_STEP_PX);
    if (event.ctrlKey) {
      const { left, top, width, height } = frame.getBoundingClientRect();
      return setZoom(
        view.zoom * ZOOM_FACTOR ** (-deltaPx / WHEEL_STEP_PX),
        (event.clientX - left) / width - 0.5,
        (event.clientY - top) / height - 0.5,
      );
    }
    accumulatedScrollPx = deltaPx * accumulatedScrollPx < 0 ? deltaPx : accumulatedScrollPx + deltaPx;
    if (Math.abs(accumulatedScrollPx) < WHEEL_STEP_PX) return;
    moveSlice(-Math.sign(accumulatedScrollPx));
    accumulatedScrollPx = 0;
  }

  /**
   * The right button sets the window. The left pans if zoomed and otherwise changes the slice, but on a card it drags.
   */
  function handlePointerDown(downEvent) {
    const frame = downEvent.target.closest(".scan");
    const isRightButton = downEvent.button === RIGHT_BUTTON;
    if (!frame || !downEvent.isPrimary || (!isRightButton && frame.closest(".card"))) return;
    const { width, level, panX, panY, sliceIndices } = view;
    frame.setPointerCapture(downEvent.pointerId);
    frame.onlostpointercapture = () => (frame.onpointermove = null);
    frame.onpointermove = ({ clientX, clientY }) => {
      const [deltaX, deltaY] = [clientX - downEvent.clientX, clientY - downEvent.clientY];
      if (isRightButton)
        viewer.updateView({
          width: clampToSlider("width", width + deltaX / WINDOW_DRAG_PX),
          level: clampToSlider("level", level + deltaY / WINDOW_DRAG_PX),
        });
      else if (view.zoom > 1)
        viewer.updateView({ panX: panX + deltaX / frame.clientWidth, panY: panY + deltaY / frame.clientHeight });
      else viewer.setSliceIndex(sliceIndices[view.plane] - Math.round(deltaY / DRAG_STEP_PX));
    };
  }

  const clickHandlers = {
    "scan-up": () => moveSlice(1),
    "scan-down": () => moveSlice(-1),
    "scan-page-up": () => moveSlice(PAGE_STEP_SLICES),
    "scan-page-down": () => moveSlice(-PAGE_STEP_SLICES),
    "scan-plane": () => setPlane(getNextOption(Object.keys(viewer.planes), view.plane)),
    "scan-modality": () => setModality(getNextOption(viewer.modalities, viewer.modality)),
    "scan-zoom-in": () => setZoom(view.zoom * ZOOM_FACTOR),
    "scan-zoom-out": () => setZoom(view.zoom / ZOOM_FACTOR),
    "scan-reset": () => viewer.resetView(),
    "scan-mirror": () => {
      preferences.set("mirrored", !view.isNeurological);
      viewer.updateView({ isNeurological: !view.isNeurological, panX: -view.panX });
    },
    "scan-options": ({ currentTarget }) => (currentTarget.ariaExpanded = currentTarget.ariaExpanded !== "true"),
    "scan-large": () => {
      preferences.set("large", !preferences.get("large"));
      viewer.updateView();
    },
  };
  for (const [id, handler] of Object.entries(clickHandlers)) getElement(id).addEventListener("click", handler);

  viewer.addEventListener("change", renderToolbar);
  getElement("scan-slice").addEventListener("input", ({ target }) => viewer.setSliceIndex(target.valueAsNumber));
  for (const name of ["width", "level"])
    sliders[name].addEventListener("input", ({ target }) => viewer.updateView({ [name]: target.valueAsNumber }));
  sliders.zoom.addEventListener("input", ({ target }) => setZoom(target.valueAsNumber));
  for (const container of ["board", "comparison-body"].map(getElement)) {
    container.addEventListener("wheel", handleWheel, { passive: false });
    container.addEventListener("pointerdown", handlePointerDown);
    container.addEventListener("contextmenu", (event) => event.target.closest(".scan") && event.preventDefault());
  }
}
