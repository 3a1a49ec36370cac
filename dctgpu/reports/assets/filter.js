// Selects the rows and proteins that pass the toolbar's filters.

const ROW_TEXT_FIELDS = [
  "label",
  "label_name",
  "target",
  "target_description",
  "target_label",
  "target_label_name",
];

/**
 * Return the rows that pass every filter, and the proteins that have such a row.
 * `filters` has `text`, whose words must all occur, and `maxEvalue`, `minProbability` and `label`,
 * each of which may be null.
 */
function applyFilters(report, { text, maxEvalue, minProbability, label }) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  const rows = report.rows.filter(
    (row) =>
      (maxEvalue === null || (row.evalue ?? Infinity) <= maxEvalue) &&
      (minProbability === null || (row.probability ?? -Infinity) >= minProbability) &&
      (label === null || getLabel(row) === label) &&
      words.every(
        (word) => getProteinText(row.protein).includes(word) || getRowText(row).includes(word),
      ),
  );
  const hasRow = new Uint8Array(report.proteins.length);
  for (const row of rows) hasRow[row.protein.index] = 1;
  // A query without a hit has no row, but its own text can match.
  const needsRow = maxEvalue !== null || minProbability !== null || label !== null;
  const proteins = report.proteins.filter(
    (protein) =>
      hasRow[protein.index] ||
      (!needsRow && words.every((word) => getProteinText(protein).includes(word))),
  );
  return { rows, proteins };
}

function getProteinText(protein) {
  protein.searchText ??= [protein.id, protein.description].join(" ").toLowerCase();
  return protein.searchText;
}

function getRowText(row) {
  row.searchText ??= ROW_TEXT_FIELDS.map((field) => row[field])
    .join(" ")
    .toLowerCase();
  return row.searchText;
}

/** Return the number in `input`, or null if it is empty or invalid. A decimal comma will do. */
function readNumber(input) {
  const text = input.value.trim().replace(",", ".");
  const number = Number(text);
  input.setAttribute("aria-invalid", Number.isNaN(number));
  return text === "" || Number.isNaN(number) ? null : number;
}
