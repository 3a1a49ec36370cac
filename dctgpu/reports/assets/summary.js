// The totals and bar charts at the top of the page.

const TOP_LABEL_COUNT = 6;
const SIGNIFICANT_EVALUE = 0.001;

/** Return `{label, name, count}` for each label of `rows`, most frequent first. */
function countLabels(rows) {
  const entries = new Map();
  for (const row of rows) {
    const label = getLabel(row);
    if (!label) continue;
    if (!entries.has(label)) entries.set(label, { label, name: getLabelName(row), count: 0 });
    entries.get(label).count += 1;
  }
  return [...entries.values()].sort((left, right) => right.count - left.count);
}

function createTile(title, value, note) {
  return createDiv(
    "tile",
    createDiv("muted", title),
    createDiv("value", value),
    createDiv("muted", note),
  );
}

function createCountTile(title, count, total, noun) {
  return createTile(title, formatCount(count), `${formatPercent(count / total, 1)} of ${noun}`);
}

/** A bar has a `title` and a `count`, and may have a `color` and an `onclick` handler. */
function createBarChart(title, bars) {
  const maxCount = Math.max(1, ...bars.map((bar) => bar.count));
  const lines = bars.map(({ title, count, color = { className: "accent" }, onclick }) => {
    const style = { ...color.style, width: `${(100 * count) / maxCount}%` };
    const contents = [
      createLine(title),
      createDiv(
        "",
        count ? createElement("div", { className: `bar ${color.className}`, style }) : null,
      ),
      createDiv("number", formatCount(count)),
    ];
    const className = "bar-row";
    return onclick
      ? createButton({ className, onclick }, contents)
      : createDiv(className, contents);
  });
  return createDiv("card chart", createElement("h2", {}, title), lines);
}

/** `bins` are `[title, upperLimit]`, in ascending order. A value goes to the first that admits it. */
function createHistogram(title, values, bins) {
  const bars = bins.map(([binTitle]) => ({ title: binTitle, count: 0 }));
  for (const value of values) bars[bins.findIndex(([, limit]) => value <= limit)].count += 1;
  return createBarChart(title, bars);
}

function createLabelChart(title, labelCounts, onSelectLabel) {
  const bars = labelCounts.slice(0, TOP_LABEL_COUNT).map(({ label, name, count }) => ({
    title: name ? `${label} ${name}` : label,
    count,
    color: getLabelColor(label),
    onclick: () => onSelectLabel(label),
  }));
  const chart = createBarChart(title, bars);
  chart.classList.add("wide");
  return bars.length ? chart : null;
}

function createDomainCountChart(proteins) {
  const bins = [0, 1, 2, 3, 4].map((count) => [String(count), count]);
  const counts = proteins.map((protein) => protein.domainCount);
  return createHistogram("Proteins by number of domains", counts, [
    ...bins,
    ["5 or more", Infinity],
  ]);
}

function createIdentityChart(title, hits) {
  const identities = hits
    .map((hit) => hit.identity ?? null)
    .filter((identity) => identity !== null);
  const bins = [
    ["up to 20%", 0.2],
    ["20–30%", 0.3],
    ["30–50%", 0.5],
    ["50–70%", 0.7],
    ["70–90%", 0.9],
    ["over 90%", Infinity],
  ];
  return identities.length ? createHistogram(title, identities, bins) : null;
}

function createProteinTile(proteins) {
  const residueCount = computeSum(proteins, (protein) => protein.length);
  return createTile(
    "Proteins",
    formatCount(proteins.length),
    formatQuantity(residueCount, "residue"),
  );
}

function createResidueTile(title, proteins, field) {
  const count = computeSum(proteins, (protein) => protein[field]);
  const fraction = count / computeSum(proteins, (protein) => protein.length);
  return createTile(title, formatPercent(fraction, 1), formatQuantity(count, "residue"));
}

function summarizeAnnotations({ proteins, rows }, onSelectLabel) {
  const labelledRows = rows.filter(isLabelled);
  const labelledProteins = proteins.filter((protein) => protein.labelledCount > 0);
  const domainCount = rows.filter(isDomain).length;
  const labelCounts = countLabels(labelledRows);
  const tiles = [
    createProteinTile(proteins),
    createCountTile("With a label", labelledProteins.length, proteins.length, "proteins"),
    createCountTile(
      "Labelled domains",
      labelledRows.length,
      domainCount,
      formatQuantity(domainCount, "domain"),
    ),
    createResidueTile("Labelled residues", proteins, "labelledCount"),
    createResidueTile("Disordered residues", proteins, "disorderedCount"),
  ];
  const charts = [
    createLabelChart(
      `Most frequent of ${formatQuantity(labelCounts.length, "label")}`,
      labelCounts,
      onSelectLabel,
    ),
    createDomainCountChart(proteins),
    createIdentityChart("Labelled domains by identity", labelledRows),
  ];
  return { tiles, charts };
}

function summarizeDomains({ proteins, rows }) {
  const domains = rows.filter(isDomain);
  const multiDomainProteins = proteins.filter((protein) => protein.domainCount > 1);
  const discontinuousDomains = domains.filter((row) => row.intervals.length > 1);
  const hasDisorder = proteins.some((protein) => typeof protein.disordered === "string");
  const tiles = [
    createProteinTile(proteins),
    createTile(
      "Domains",
      formatCount(domains.length),
      `${formatCount(discontinuousDomains.length)} discontinuous`,
    ),
    createCountTile(
      "With several domains",
      multiDomainProteins.length,
      proteins.length,
      "proteins",
    ),
    hasDisorder ? createResidueTile("Disordered residues", proteins, "disorderedCount") : null,
  ];
  const lengthBins = [
    ["up to 50", 50],
    ["51–100", 100],
    ["101–150", 150],
    ["151–200", 200],
    ["201–300", 300],
    ["over 300", Infinity],
  ];
  const lengths = domains.map((row) => row.size);
  const charts = [
    createDomainCountChart(proteins),
    createHistogram("Domains by length", lengths, lengthBins),
  ];
  return { tiles, charts };
}

function summarizeHits(report, onSelectLabel) {
  const { proteins, rows } = report;
  const bestHits = proteins.map((protein) => protein.bestHit).filter(Boolean);
  const evalues = bestHits.map((hit) => hit.evalue ?? null).filter((evalue) => evalue !== null);
  const isSignificant = (hit) => (hit.evalue ?? Infinity) <= SIGNIFICANT_EVALUE;
  const significantCount = proteins.filter((protein) => protein.rows.some(isSignificant)).length;
  const hitCount = computeSum(proteins, (protein) => protein.hitCount);
  const tiles = [
    createTile(
      "Queries",
      formatCount(proteins.length),
      `${formatCount(proteins.length - bestHits.length)} without a hit`,
    ),
    createTile(
      "Hits",
      formatCount(hitCount),
      `${rows.length === hitCount ? "all" : formatCount(rows.length)} listed here`,
    ),
    evalues.length
      ? createCountTile(
          `With a hit at E ≤ ${SIGNIFICANT_EVALUE}`,
          significantCount,
          proteins.length,
          "queries",
        )
      : null,
  ];
  const evalueBins = [
    ["up to 1e-50", 1e-50],
    ["to 1e-20", 1e-20],
    ["to 1e-10", 1e-10],
    ["to 0.001", 0.001],
    ["to 1", 1],
    ["over 1", Infinity],
  ];
  const labelCounts = countLabels(bestHits.filter(isSignificant));
  const charts = [
    createLabelChart(
      `Most frequent labels of best hits at E ≤ ${SIGNIFICANT_EVALUE}`,
      labelCounts,
      onSelectLabel,
    ),
    evalues.length ? createHistogram("Best hits by E-value", evalues, evalueBins) : null,
    createIdentityChart("Best hits by identity", bestHits),
  ];
  return { tiles, charts };
}

/** `onSelectLabel` receives the label of a clicked bar. */
function createSummary(report, onSelectLabel) {
  const summarize = {
    annotate: summarizeAnnotations,
    domains: summarizeDomains,
    search: summarizeHits,
  };
  const { tiles, charts } = summarize[report.command](report, onSelectLabel);
  return [createDiv("card tiles", tiles), createDiv("charts", charts)];
}
