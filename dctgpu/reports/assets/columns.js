// The columns of each table. `Table` describes their fields.

function createNumberColumn(title, getValue, format, help = "") {
  return { title, className: "number", getValue, format, help, startsDescending: true };
}

/** A column that sorts by its first line, and has a second, fainter one. */
function createTextColumn(title, className, getValue, getSecondLine) {
  const render = (item) => [createLine(getValue(item)), createLine(getSecondLine(item), "muted")];
  return { title, className, getValue, render };
}

/** Return the columns of a hit's scores, by field. `getHit` maps an item to its hit, if any. */
function createScoreColumns(getHit = (row) => row) {
  const createColumn = (field, title, format, help) => ({
    ...createNumberColumn(title, (item) => getHit(item)?.[field], format, help),
    field,
  });
  const evalueHelp = "How many unrelated sequences of the database would match as well";
  return {
    probability: createColumn(
      "probability",
      "Prob.",
      formatScore,
      "The probability that the label is right",
    ),
    score: createColumn("score", "Score", formatScore, "What the hits are ranked by"),
    evalue: {
      ...createColumn("evalue", "E-value", formatEvalue, evalueHelp),
      startsDescending: false,
    },
    identity: createColumn("identity", "Identity", formatPercent, "Gaps count as columns"),
    tmScore: createColumn("tm_score", "TM-score", formatScore, "Predicted from sequence"),
    queryCoverage: createColumn("query_coverage", "Query cov.", formatPercent),
    targetCoverage: createColumn("target_coverage", "Target cov.", formatPercent),
  };
}

function createProteinColumn(title, getProtein = (protein) => protein) {
  const getDescription = (item) => getProtein(item).description;
  return createTextColumn(title, "protein", (item) => getProtein(item).id, getDescription);
}

function createTargetColumn(title) {
  return createTextColumn(
    title,
    "text",
    (row) => row.target,
    (row) => row.target_description,
  );
}

function createLabelColumn(field) {
  const render = (row) => {
    const label = row[field];
    if (!label) return null;
    const className = getLabel(row) ? "line" : "line muted";
    const swatch = createSwatch(getRowColor(row));
    const line = createElement("div", { className, title: label }, swatch, label);
    return [line, createLine(getLabelName(row), "muted")];
  };
  return { title: "Label", className: "text", field, getValue: getLabel, render };
}

function createResiduesColumn() {
  const render = (row) => createLine(row.query_domain);
  return {
    title: "Residues",
    className: "residues",
    getValue: (row) => row.intervals[0]?.[0],
    render,
  };
}

function createDiagramColumn(report) {
  const getValue = (protein) => {
    const regions = listRegions(protein).filter(isDomain);
    return report.command === "annotate"
      ? regions.map((row) => row.label).join(" ")
      : regions.length;
  };
  const render = (protein, table) => {
    const isSelectable = report.command === "annotate";
    return createDiagram(protein, isSelectable ? (row) => table.expandItem(protein, row) : null);
  };
  const title = report.command === "search" ? "Domains" : "Architecture";
  return { title, className: "architecture", getValue, render };
}

/** Omit the columns whose `field` no row has. */
function selectPresentColumns(report, columns) {
  return columns.filter((column) => !column.field || report.hasField(column.field));
}

function listProteinColumns(report) {
  const length = createNumberColumn("Length", (protein) => protein.length, formatCount);
  if (report.command === "search") {
    const scores = createScoreColumns((protein) => protein.bestHit);
    const describeBestHit = ({ bestHit }) =>
      bestHit && (getLabelName(bestHit) || bestHit.target_description);
    return selectPresentColumns(report, [
      createProteinColumn("Query"),
      length,
      createDiagramColumn(report),
      createNumberColumn("Hits", (protein) => protein.hitCount, formatCount),
      createTextColumn(
        "Best hit",
        "protein",
        (protein) => protein.bestHit?.target,
        describeBestHit,
      ),
      scores.evalue,
      scores.identity,
    ]);
  }
  const createFractionColumn = (title, field) =>
    createNumberColumn(
      title,
      (protein) => protein[field] / protein.length,
      formatPercent,
      "Of its residues",
    );
  return [
    createProteinColumn("Protein"),
    length,
    createNumberColumn("Domains", (protein) => protein.domainCount, formatCount),
    report.command === "annotate"
      ? createFractionColumn("Labelled", "labelledCount")
      : createFractionColumn("Disordered", "disorderedCount"),
    createDiagramColumn(report),
  ];
}

/** Return the columns of domains or hits. A nested table is within one protein. */
function listRowColumns(report, isNested) {
  const title = report.command === "search" ? "Query" : "Protein";
  const firstColumns = isNested ? [] : [createProteinColumn(title, (row) => row.protein)];
  const columns = ROW_COLUMN_FACTORIES[report.command](createScoreColumns(), isNested);
  return selectPresentColumns(report, [...firstColumns, ...columns]);
}

const ROW_COLUMN_FACTORIES = {
  annotate: (scores, isNested) => [
    createResiduesColumn(),
    createLabelColumn("label"),
    scores.probability,
    scores.evalue,
    scores.identity,
    scores.tmScore,
    ...(isNested ? [scores.queryCoverage, scores.targetCoverage] : []),
    { ...createTargetColumn("Reference"), className: "reference", field: "target" },
  ],
  search: (scores) => [
    { title: "Rank", className: "rank", getValue: (row) => row.rank },
    createTargetColumn("Target"),
    createLabelColumn("target_label"),
    {
      title: "Position in query",
      className: "position",
      getValue: (row) => getHitIntervals(row)[0]?.[0],
      render: createHitTrack,
    },
    scores.score,
    scores.evalue,
    scores.identity,
    scores.tmScore,
  ],
  domains: () => [
    {
      title: "Region",
      className: "text",
      getValue: (row) => row.domain_id,
      render: (row) => createDiv("line", createSwatch(getRowColor(row)), row.domain_id),
    },
    { ...createResiduesColumn(), className: "text" },
    createNumberColumn("Length", (row) => row.size, formatCount),
  ],
};
