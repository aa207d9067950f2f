// Loads and caches slices. One sprite image holds the same slice of every card, so that the cards update together.

import { buildUrl } from "../../common/api.js";

const MAX_CACHED_SPRITES = 60; // a decoded sprite of nine cards takes 1.6 MB
const LOAD_TIMEOUT_MS = 30_000; // of one sprite's request

/** Returns the card's scan of `modality`, or undefined. */
export const findScan = (card, modality) => card.scans.find((scan) => scan.modality === modality);

/** Once loaded, `image` holds the slices of `aliases`, stacked vertically. */
class SliceSprite {
  image = null;
  isLoading = false;
  hasFailed = false;

  constructor({ url, aliases, modality, plane, sliceIndex }) {
    Object.assign(this, { url, aliases, modality, plane, sliceIndex });
  }

  async loadImage() {
    this.isLoading = true;
    try {
      const response = await fetch(this.url, { signal: AbortSignal.timeout(LOAD_TIMEOUT_MS) });
      this.image = await createImageBitmap(await response.blob()); // throws on the body of an error response
    } catch {
      this.image = null;
    }
    [this.isLoading, this.hasFailed] = [false, !this.image];
  }
}

export class SliceCache {
  #sprites = new Map(); // by URL, least recently used first
  #cohortPath;
  #planes;

  constructor(cohortPath, planes) {
    this.#cohortPath = cohortPath;
    this.#planes = planes;
  }

  clear() {
    this.#sprites.clear();
  }

  /** Returns the cached sprite of the question's cards, or a new one that is not yet loaded. */
  getSprite(question, { modality, plane, sliceIndex }) {
    const cards = [question.patient, ...question.neighbors].filter((card) => findScan(card, modality));
    const query = new URLSearchParams([
      ...cards.map((card) => ["scan", `${card.alias}:${modality}`]),
      ["plane", plane],
      ["position", sliceIndex / this.#planes[plane].steps],
      ["revision", cards.map((card) => findScan(card, modality).revision).join()],
    ]);
    const url = buildUrl(`/api/v1${this.#cohortPath}/cards/slices.png?${query}`);
    const sprite =
      this.#sprites.get(url) ??
      new SliceSprite({ url, aliases: cards.map((card) => card.alias), modality, plane, sliceIndex });
    this.#sprites.delete(url);
    this.#sprites.set(url, sprite);
    if (this.#sprites.size > MAX_CACHED_SPRITES) this.#sprites.delete(this.#sprites.keys().next().value);
    return sprite;
  }
}
