// What an expanded row shows.

function getRowNoun(report) {
  return [report.command === "search" ? "hit" : "region"];
}

function createRowTable(report, isNested) {
  const hasDetails = report.command !== "domains";
  return new Table({
    columns: listRowColumns(report, isNested),
    noun: getRowNoun(report),
    renderDetails: hasDetails ? (row) => createRowDetails(report, row) : null,
    isNested,
  });
}

/** `selectedRow`, if given, starts expanded. So does a protein's only domain. */
function createProteinDetails(report, protein, selectedRow) {
  const table = createRowTable(report, true);
  table.setItems(protein.rows);
  const isAnnotated = report.command === "annotate";
  const hits = protein.rows.filter((row) => row.target);
  const expandedRow = selectedRow ?? (hits.length === 1 ? hits[0] : null);
  if (expandedRow) table.expandItem(expandedRow);
  const facts = [
    ["Description", protein.description],
    ["Boundaries (confidence)", describeBoundaries(protein)],
    ["Hits", report.command === "search" ? describeHitCount(protein) : null],
  ];
  const onSelect = isAnnotated ? (row) => table.expandItem(row) : null;
  return createDiv(
    "protein-details",
    createFactList(facts),
    createDiagram(protein, onSelect),
    createRuler(protein),
    protein.rows.length ? table.element : null,
  );
}

function describeBoundaries(protein) {
  const confidences = splitList(protein.boundary_confidence);
  const describeBoundary = (residue, index) =>
    confidences[index] ? `${residue} (${confidences[index]})` : residue;
  return splitList(protein.boundaries).map(describeBoundary).join(", ");
}

function describeHitCount(protein) {
  const listed = protein.omitted_count
    ? `, of which ${formatCount(protein.rows.length)} are listed`
    : "";
  return formatCount(protein.hitCount) + listed;
}

function createRowDetails(report, row) {
  const formatField = (field, format) =>
    (row[field] ?? null) === null ? null : format(row[field]);
  const joinWords = (...words) => words.filter(Boolean).join(" ");
  const isSearch = report.command === "search";
  const facts = [
    ["Id", row.domain_id],
    ["Label", joinWords(getLabel(row), getLabelName(row))],
    [isSearch ? "Target" : "Reference", joinWords(row.target, row.target_description)],
    ["Taxon", formatField("target_taxon", String)],
    ["Target length", formatField("target_length", formatCount)],
    [
      "Matched domains",
      isSearch && row.target_domain && `${row.query_domain} and ${row.target_domain}`,
    ],
    ["Query coverage", formatField("query_coverage", formatPercent)],
    ["Target coverage", formatField("target_coverage", formatPercent)],
    ["Score", !isSearch && formatField("score", formatScore)],
    ["Bits", formatField("bits", (bits) => bits.toFixed(1))],
    ["Confidence", formatField("confidence", formatScore)],
  ];
  return createDiv("row-details", createFactList(facts), createAlignmentView(report, row));
}

/** Return a description list of the `[name, value]` pairs that have a value. */
function createFactList(facts) {
  const entries = facts
    .filter(([, value]) => value)
    .map(([name, value]) =>
      createDiv("", createElement("dt", {}, name), createElement("dd", {}, value)),
    );
  return createElement("dl", { className: "facts" }, entries);
}
