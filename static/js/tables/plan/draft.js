// The mutable import plan that all of the editor's controls share. Its fields are those of the REST API.

// A column may be named `constructor`, so dictionaries have no prototype.
const createDictionary = (properties) => Object.assign(Object.create(null), properties);

export class PlanDraft {
  constructor(plan = {}) {
    Object.assign(this, { id_column: null, group_column: null, outcomes: [], filters: [] }, plan);
    this.columns = createDictionary(plan.columns);
    this.merged = createDictionary(
      Object.fromEntries(Object.entries(plan.merged ?? {}).map(([name, levels]) => [name, createDictionary(levels)])),
    );
  }

  /** Returns a copy of the column's settings, with defaults. */
  getColumn(name) {
    return {
      role: null,
      label: null,
      unit: null,
      missing: [],
      known_at_prediction: true,
      confirmed: false,
      ...this.columns[name],
    };
  }

  updateColumn(name, changes) {
    this.columns[name] = { ...this.getColumn(name), ...changes };
  }

  /** `role` is a column role, "id", "group" or "outcome". With null, the server infers it. */
  assignRole(name, role) {
    if (this.id_column === name) this.id_column = null;
    if (this.group_column === name) this.group_column = null;
    this.outcomes = this.outcomes.filter((outcome) => outcome !== name);
    delete this.merged[name];
    if (role === "id") this.id_column = name;
    else if (role === "group") this.group_column = name;
    else if (role === "outcome") this.outcomes.push(name);
    this.updateColumn(name, { role: ["id", "group", "outcome"].includes(role) ? null : role });
  }

  /** Levels with the same `newName` are merged. An empty `newName` makes the level unknown. */
  renameLevel(outcome, level, newName) {
    this.merged[outcome] ??= createDictionary();
    if (newName === level) delete this.merged[outcome][level];
    else this.merged[outcome][level] = newName || null;
  }

  /** Adds `value` to the column's exclusion filter, which is created if there is none. */
  excludeValue(column, value) {
    const existingFilter = this.filters.find(
      (filter) => filter.column === column && filter.action === "drop" && filter.values?.length,
    );
    if (existingFilter) existingFilter.values.push(value);
    else this.filters.push({ column, action: "drop", values: [value] });
  }
}
