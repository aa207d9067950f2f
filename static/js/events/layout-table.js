// The table in which the user corrects each uploaded file's role and column mapping.

import { createElement, createSelect } from "../common/dom.js";

const ROLE_OPTIONS = [
  ["patients", "Patients"],
  ["events", "Events"],
  ["codes", "Names or groups"],
  ["ignore", "Leave out"],
];
const FIELD_LABELS_BY_ROLE = {
  patients: { patient: "Patient id", birth: "Date of birth", death: "Time of death", person: "Person, if repeated" },
  events: {
    patient: "Patient id",
    time: "Time",
    code: "Code",
    name: "Code's name",
    kind_column: "Kind",
    value: "Value",
    result: "Second value",
    unit: "Unit",
    cancelled: "Cancelled",
  },
  codes: { code: "Code", name: "Code's name", group: "Group", group_name: "Group's name", kind_column: "Kind" },
};

function createFileRow(initialMapping, fileSample) {
  const mapping = { ...initialMapping };
  const roleOptions =
    mapping.role === "standard" ? [["standard", "Part of the standard"], ...ROLE_OPTIONS] : ROLE_OPTIONS;
  const columnOptions = [
    ["", "none"],
    ...Object.entries(fileSample.columns).map(([name, [example]]) => [name, example ? `${name} (${example})` : name]),
  ];
  const listRoleFields = () => Object.entries(FIELD_LABELS_BY_ROLE[mapping.role] ?? {});
  const createSetter =
    (field) =>
    ({ target }) =>
      (mapping[field] = target.value || null);
  const roleSelect = createSelect({ onchange: createSetter("role") }, roleOptions, mapping.role);
  const roleField = createElement("label", {}, "Holds", roleSelect);
  const container = createElement("div", { class: "row" }, roleField);

  function createColumnField([field, label]) {
    const columnField = createElement(
      "label",
      {},
      label,
      createSelect({ onchange: createSetter(field) }, columnOptions, mapping[field] ?? ""),
    );
    if (field !== "kind_column") return [columnField];
    const kindInput = createElement("input", {
      value: mapping.kind,
      placeholder: "such as drug",
      maxlength: 40,
      oninput: createSetter("kind"),
    });
    return [columnField, createElement("label", {}, "Or, for every row", kindInput)];
  }

  function renderColumnFields() {
    while (roleField.nextSibling) roleField.nextSibling.remove();
    container.append(...listRoleFields().flatMap(createColumnField));
  }

  function readMapping() {
    const columns = listRoleFields().map(([field]) => [field, mapping[field]]);
    return { file: mapping.file, role: mapping.role, kind: mapping.kind, ...Object.fromEntries(columns) };
  }

  roleSelect.addEventListener("change", renderColumnFields);
  renderColumnFields();
  const content = fileSample.problem
    ? createElement("p", { class: "notice warning" }, `${fileSample.problem} Correct it, or read again without it.`)
    : container;
  return {
    element: createElement(
      "tr",
      {},
      createElement("th", { scope: "row" }, mapping.file),
      createElement("td", {}, content),
    ),
    readMapping,
  };
}

/** Renders a row for each file in `tableBody`. Returns a function that returns the edited `layout.files`. */
export function renderLayoutTable(tableBody, upload) {
  const rows = upload.layout.files.map((mapping) =>
    createFileRow(
      mapping,
      upload.files.find(({ name }) => name === mapping.file),
    ),
  );
  tableBody.replaceChildren(...rows.map((row) => row.element));
  return () => rows.map((row) => row.readMapping());
}
