// Namespaced JSON items in Web Storage. They hold aliases and ranks, never a patient's feature values.
// Each item has its own key, so that concurrent tabs do not overwrite each other's items.

export class LocalStore {
  #storage;
  #prefix;
  #listeners = [];

  /** The key format is stored in users' browsers, and must not change. */
  constructor(storage, { account, cohort }, name) {
    this.#storage = storage;
    this.#prefix = `nearkin/${account}/${cohort}/${name}/`;
  }

  /** Returns the item, or null if there is none. */
  get(id) {
    return JSON.parse(this.#storage.getItem(this.#prefix + id));
  }

  set(id, item) {
    this.#storage.setItem(this.#prefix + id, JSON.stringify(item));
  }

  delete(id) {
    this.#storage.removeItem(this.#prefix + id);
  }

  /** Returns the ids of all items, in no defined order. */
  listIds() {
    return Object.keys(this.#storage)
      .filter((key) => key.startsWith(this.#prefix))
      .map((key) => key.slice(this.#prefix.length));
  }

  /** Calls `listener(id, item)` when another tab sets an item, with `item` null when it deletes one. */
  addChangeListener(listener) {
    this.#listeners.push(listener);
  }

  /** Notifies the change listeners if a window's "storage" event concerns this store. */
  handleStorageEvent({ key, newValue }) {
    if (!key?.startsWith(this.#prefix)) return;
    for (const listener of this.#listeners) listener(key.slice(this.#prefix.length), JSON.parse(newValue));
  }
}
