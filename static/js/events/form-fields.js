// Reads and writes form fields that have the names of REST fields, such as those of a cohort's event settings.

const EVENT_SETTING_NAMES = [
  "from_days",
  "until_days",
  "fewest_patients",
  "most_codes",
  "most_measurements",
  "use_groups",
  "use_unnamed",
];

/** Sets each field of `form` that is named in `values`. */
export function fillFields(form, values) {
  for (const [name, value] of Object.entries(values)) {
    const field = form.elements[name];
    if (field?.type === "checkbox") field.checked = value;
    else if (field) field.value = value ?? "";
  }
}

/** Returns the typed values of the fields `names`, by name. An empty field is null. */
export function readFields(form, names) {
  const entries = names.map((name) => {
    const { type, checked, value } = form.elements[name];
    return [name, type === "checkbox" ? checked : value === "" ? null : type === "number" ? Number(value) : value];
  });
  return Object.fromEntries(entries);
}

/** Returns the cohort setting `events`. */
export const readEventSettings = (form) => readFields(form, EVENT_SETTING_NAMES);

/** Binds each `<button data-window="FROM,UNTIL">`, which sets the window in days before the index date. */
export function initWindowPresets(form) {
  for (const button of form.querySelectorAll("[data-window]")) {
    button.addEventListener("click", () => {
      const [fromDays, untilDays] = button.dataset.window.split(",");
      fillFields(form, { from_days: fromDays, until_days: untilDays });
      form.dispatchEvent(new Event("input"));
    });
  }
}
