// Domain diagrams. Each protein fills its diagram's width.

const HUES = [210, 350, 130, 42, 275, 175, 18, 315, 80, 240]; // consecutive ones differ clearly
const MAX_TICK_COUNT = 8;

const hueByLabel = new Map();

/** Give each label its hue for the whole report: if possible, none of an adjacent label's. */
function assignHues(proteins, labelsByFrequency) {
  const neighborsByLabel = new Map(labelsByFrequency.map((label) => [label, new Set()]));
  for (const protein of proteins) {
    const labels = protein.rows.map(getLabel).filter(Boolean);
    for (let index = 1; index < labels.length; index++) {
      neighborsByLabel.get(labels[index]).add(labels[index - 1]);
      neighborsByLabel.get(labels[index - 1]).add(labels[index]);
    }
  }
  labelsByFrequency.forEach((label, rank) => {
    const usedHues = new Set(
      Array.from(neighborsByLabel.get(label), (other) => hueByLabel.get(other)),
    );
    const candidates = HUES.map((_, step) => getHue(rank + step));
    hueByLabel.set(label, candidates.find((hue) => !usedHues.has(hue)) ?? candidates[0]);
  });
}

function getHue(index) {
  return HUES[index % HUES.length];
}

/** Return the class and style that color `label`; gray without one. */
function getLabelColor(label) {
  const hue = hueByLabel.get(label);
  return hue === undefined ? { className: "unannotated" } : getHueColor(hue);
}

function getHueColor(hue) {
  return { className: "colored", style: { "--hue": hue } };
}

function getRowColor(row) {
  if (!isDomain(row)) return { className: "disordered" };
  return row.ordinal ? getHueColor(getHue(row.ordinal - 1)) : getLabelColor(getLabel(row));
}

function createSwatch(color) {
  return createElement("span", { className: `swatch ${color.className}`, style: color.style });
}

/** Return the rows that a protein's diagram shows. A query of `search` has hits as its rows. */
function listRegions(protein) {
  if (protein.hitCount === undefined) return protein.rows;
  const regions = listDomainRows([protein]);
  for (const region of regions) region.intervals = parseIntervals(region.query_domain);
  return regions;
}

/** Return the first and last residue number. A structure's numbering need not start at 1. */
function findExtent(protein) {
  const ends = listRegions(protein).flatMap((region) => region.intervals.flat());
  if (ends.length === 0) {
    const hitEnds = protein.length
      ? []
      : protein.rows.flatMap((hit) => getHitIntervals(hit).flat());
    return [1, hitEnds.reduce((left, right) => Math.max(left, right), protein.length ?? 1)];
  }
  const first = Math.min(...ends);
  const last = Math.max(...ends);
  return last > protein.length || first < 1 ? [first, last] : [1, protein.length];
}

function getHitIntervals(hit) {
  return hit.query_start ? [[hit.query_start, hit.query_end]] : parseIntervals(hit.query_domain);
}

function computePosition([first, last], [extentFirst, extentLast]) {
  const scale = 100 / (extentLast - extentFirst + 1);
  return { left: `${(first - extentFirst) * scale}%`, width: `${(last - first + 1) * scale}%` };
}

function describeRegion(row) {
  const title = row.ordinal ? `domain ${row.ordinal}` : row.label;
  return `${[title, row.label_name].filter(Boolean).join(" ")}: ${row.query_domain}`;
}

/** `onSelect`, if given, receives the row of a clicked domain. */
function createDiagram(protein, onSelect = null) {
  const regions = listRegions(protein);
  const extent = findExtent(protein);
  const attributes = { role: "img", "aria-label": regions.map(describeRegion).join("; ") };
  const shapes = regions.flatMap((row) => createRegionShapes(row, extent, onSelect));
  return createElement("div", { className: "diagram", attributes }, shapes);
}

/** A discontinuous domain has its caption in its longest interval, and a bracket over all. */
function createRegionShapes(row, extent, onSelect) {
  const color = getRowColor(row);
  const lengths = row.intervals.map(([first, last]) => last - first);
  const captionIndex = lengths.indexOf(Math.max(...lengths));
  const shapes = row.intervals.map((interval, index) =>
    createElement(
      "span",
      {
        className: `region ${color.className}`,
        title: describeRegion(row),
        style: { ...computePosition(interval, extent), ...color.style },
        onclick: onSelect && ((event) => selectRegion(event, row, onSelect)),
      },
      index === captionIndex ? createCaption(row) : null,
    ),
  );
  if (row.intervals.length > 1 && isDomain(row)) {
    const middles = row.intervals.map(([first, last]) => (first + last) / 2);
    const span = [Math.min(...middles), Math.max(...middles)];
    const style = { ...computePosition(span, extent), ...color.style };
    shapes.push(createElement("span", { className: `bracket ${color.className}`, style }));
  }
  return shapes;
}

/** A name may be cut short. A cut residue number would mislead, so it shows whole or not at all. */
function createCaption(row) {
  return row.ordinal ? createSpan("range", row.query_domain) : getLabelName(row) || getLabel(row);
}

function selectRegion(event, row, onSelect) {
  event.stopPropagation(); // the table would toggle the protein
  onSelect(row);
}

/** Return a track that shows where `hit` lies in its query. */
function createHitTrack(hit) {
  hit.protein.extent ??= findExtent(hit.protein);
  const color = hueByLabel.size ? getLabelColor(getLabel(hit)) : { className: "accent" };
  const intervals = getHitIntervals(hit);
  const title = intervals.map((interval) => interval.join("-")).join(",");
  const bars = intervals.map((interval) =>
    createElement("span", {
      className: `region ${color.className}`,
      style: { ...computePosition(interval, hit.protein.extent), ...color.style },
    }),
  );
  const attributes = { role: "img", "aria-label": title };
  return createElement("div", { className: "diagram track", title, attributes }, bars);
}

function createRuler(protein) {
  const extent = findExtent(protein);
  const [first, last] = extent;
  const minStep = Math.max((last - first) / MAX_TICK_COUNT, 1);
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= minStep);
  const ticks = [];
  for (let residue = Math.ceil(first / step) * step; residue < last - step / 4; residue += step) {
    const { left } = computePosition([residue, residue], extent);
    ticks.push(createElement("span", { style: { left } }, String(residue)));
  }
  return createElement("div", { className: "ruler", attributes: { "aria-hidden": true } }, ticks);
}
