// Numbers and intervals as text, and back.

const COUNT_FORMAT = new Intl.NumberFormat("en-US");

function formatCount(count) {
  return COUNT_FORMAT.format(count);
}

function formatQuantity(count, singular, plural = `${singular}s`) {
  return `${formatCount(count)} ${count === 1 ? singular : plural}`;
}

function formatPercent(fraction, decimals = 0) {
  return `${(100 * (fraction || 0)).toFixed(decimals)}%`;
}

function formatScore(score) {
  return score.toFixed(2);
}

function formatEvalue(evalue) {
  if (evalue === 0 || evalue >= 0.01) return String(Number(evalue.toPrecision(2)));
  return evalue.toExponential(1);
}

/** Return the entries of a column such as `domains`: `1-56,178-350;57-177`. */
function splitList(text) {
  return text ? text.split(";").filter(Boolean) : [];
}

/** Return `[first, last]` for each interval. A structure's numbers may read `-2` or `52A`. */
function parseIntervals(text) {
  const matches = (text ?? "").matchAll(/(-?\d+)[A-Za-z]?-(-?\d+)/g);
  return Array.from(matches, (match) => [Number(match[1]), Number(match[2])]);
}

function countResidues(intervals) {
  return computeSum(intervals, ([first, last]) => Math.abs(last - first) + 1);
}

function computeSum(items, getValue) {
  return items.reduce((sum, item) => sum + getValue(item), 0);
}
