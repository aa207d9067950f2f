// The view (modality, plane, slice, window, zoom and pan) that all cards share, and the prefetching of its slices.

import { clampNumber } from "../../common/numbers.js";
import { listModalities, renderSprite } from "./slice-renderer.js";

const PREFETCH_RADIUS = 2; // slices on each side of the current one
const SCROLL_PREFETCH_COUNT = 12; // slices in the scroll direction, once the user has changed the slice
const MAX_CONCURRENT_REQUESTS = 2; // the server renders one sprite while the browser decodes another
const STALE_SLICE_TIMEOUT_MS = 250; // for which the previous slice remains while the requested one loads
const RETRY_DELAY_MS = 3000; // after a sprite fails to load

/** Dispatches "change" when `view` or the question changes. */
export class ScanViewer extends EventTarget {
  view; // `width` and `level` are in units of the default window; `panX` and `panY` in image widths and heights
  planes; // `{ steps, size, sides }` by plane name
  #initialSettings;
  #whiteLevel;
  #cache;
  #question = null;
  #nextQuestion = null;
  #scrollDirection = 1;
  #hasScrolled = false;
  #requestCount = 0;
  #retryTimer;
  #staleSliceTimer;

  /** The first argument is the page's JSON context. */
  constructor({ planes, opening, white }, cache, isNeurological) {
    super();
    this.planes = planes;
    this.#initialSettings = opening;
    this.#whiteLevel = white;
    this.#cache = cache;
    this.view = { ...this.#createInitialView(), isNeurological };
  }

  /** The sorted modalities of the current question. */
  get modalities() {
    return listModalities(this.#question).sort();
  }

  /** The displayed modality, or undefined if the question has no scan. */
  get modality() {
    return this.#selectModality(this.#question);
  }

  get sliceIndex() {
    return this.view.sliceIndices[this.view.plane];
  }

  get maxSliceIndex() {
    return this.planes[this.view.plane].steps;
  }

  setQuestion(question) {
    [this.#question, this.#hasScrolled] = [question, false];
    this.updateView();
  }

  /** Sets the question whose first slice is prefetched. */
  setNextQuestion(question) {
    if (question === this.#nextQuestion) return;
    this.#nextQuestion = question;
    this.#loadSprites();
  }

  setSliceIndex(requestedIndex) {
    const index = clampNumber(requestedIndex, 0, this.maxSliceIndex);
    this.#scrollDirection = Math.sign(index - this.sliceIndex) || this.#scrollDirection;
    this.#hasScrolled = true;
    this.updateView({ sliceIndices: { ...this.view.sliceIndices, [this.view.plane]: index } });
  }

  resetView() {
    this.updateView(this.#createInitialView());
  }

  /** Applies `changes` to `view`, and renders every frame. */
  updateView(changes = {}) {
    const view = Object.assign(this.view, changes);
    const maxPan = (view.zoom - 1) / 2;
    for (const axis of ["panX", "panY"]) view[axis] = clampNumber(view[axis], -maxPan, maxPan);
    this.dispatchEvent(new Event("change"));
    this.#applyStyles();
    this.#renderCurrentSlice();
    this.#loadSprites();
  }

  #createInitialView() {
    const { plane, position, modality } = this.#initialSettings;
    const indices = Object.entries(this.planes).map(([name, { steps }]) => [
      name,
      Math.round(steps * (name === plane ? position : 0.5)),
    ]);
    return {
      plane,
      modality,
      sliceIndices: Object.fromEntries(indices),
      width: 1,
      level: 0.5,
      zoom: 1,
      panX: 0,
      panY: 0,
    };
  }

  /** Returns the view's modality if a card of `question` has it, and otherwise the first available. */
  #selectModality(question) {
    const modalities = listModalities(question);
    return modalities.includes(this.view.modality) ? this.view.modality : modalities[0];
  }

  #getSprite(sliceOffset = 0, question = this.#question) {
    return this.#cache.getSprite(question, {
      modality: this.#selectModality(question),
      plane: this.view.plane,
      sliceIndex: this.sliceIndex + sliceOffset,
    });
  }

  /** Applies window, zoom and pan through CSS, which requires no new image. */
  #applyStyles() {
    const { view } = this;
    const width = view.width * this.#whiteLevel;
    const black = view.level * this.#whiteLevel - width / 2;
    // Both filter chains compute (intensity - black) / width. The filter that clips is applied last.
    const filter =
      black >= 0
        ? `brightness(${1 / (width + 2 * black)}) contrast(${1 + (2 * black) / width})`
        : `contrast(${1 / (1 - 2 * black)}) brightness(${(1 - 2 * black) / width})`;
    const properties = { window: filter, zoom: view.zoom, pan: `${view.panX * 100}% ${view.panY * 100}%` };
    for (const [name, value] of Object.entries(properties)) document.body.style.setProperty(`--scan-${name}`, value);
  }

  /** While the slice loads, the previous one remains only briefly, because it does not match the controls. */
  #renderCurrentSlice() {
    if (!this.modality) return;
    const sprite = this.#getSprite();
    if (sprite.image || sprite.hasFailed) this.#showSprite(sprite);
    else
      this.#staleSliceTimer ??= setTimeout(
        () => this.#showSprite(this.modality && this.#getSprite()),
        STALE_SLICE_TIMEOUT_MS,
      );
  }

  #showSprite(sprite) {
    clearTimeout(this.#staleSliceTimer);
    this.#staleSliceTimer = undefined;
    if (sprite) renderSprite(this.#question, sprite, this.planes[sprite.plane], this.view.isNeurological);
  }

  /**
   * Priority: the current slice, those in the scroll direction, those in the opposite one, then the next question's.
   */
  #findNextSpriteToLoad() {
    const listOffsets = (length, step) => Array.from({ length }, (_, index) => (index + 1) * step);
    const isInRange = (offset) => this.sliceIndex + offset >= 0 && this.sliceIndex + offset <= this.maxSliceIndex;
    const forwardOffsets = listOffsets(
      this.#hasScrolled ? SCROLL_PREFETCH_COUNT : PREFETCH_RADIUS,
      this.#scrollDirection,
    );
    const offsets = this.modality
      ? [0, ...forwardOffsets, ...listOffsets(PREFETCH_RADIUS, -this.#scrollDirection)]
      : [];
    const sprites = offsets.filter(isInRange).map((offset) => this.#getSprite(offset));
    if (this.#selectModality(this.#nextQuestion)) sprites.push(this.#getSprite(0, this.#nextQuestion));
    return sprites.find((sprite) => !sprite.image && !sprite.isLoading);
  }

  /** Limits concurrent requests, so that fast scrolling queues no obsolete ones. */
  async #loadSprites() {
    const sprite = this.#requestCount < MAX_CONCURRENT_REQUESTS && this.#findNextSpriteToLoad();
    if (!sprite) return;
    this.#requestCount++;
    const request = sprite.loadImage();
    this.#loadSprites();
    await request;
    this.#requestCount--;
    // When scrolling is faster than loading, display the slices that arrive late instead of a frozen image.
    if (sprite.image && this.#isBehindPendingSlice(sprite)) this.#showSprite(sprite);
    this.#renderCurrentSlice();
    clearTimeout(this.#retryTimer);
    this.#retryTimer = setTimeout(() => this.#loadSprites(), sprite.hasFailed ? RETRY_DELAY_MS : 0);
  }

  #isBehindPendingSlice(sprite) {
    if (!this.modality || this.#getSprite().image) return false;
    const offset = sprite.sliceIndex - this.sliceIndex;
    return offset * this.#scrollDirection < 0 && sprite === this.#getSprite(offset);
  }
}
