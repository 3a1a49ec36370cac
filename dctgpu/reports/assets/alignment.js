// An alignment as blocks of text, in the style of BLAST.

const BLOCK_COLUMN_COUNT = 100;
const NUMBER_WIDTH = 6;
const GAP = "-";

/** Return an element that shows the alignment of `row` once it is decoded. */
function createAlignmentView(report, row) {
  const view = createDiv("alignment");
  report.loadAlignment(row).then((alignment) => {
    if (!alignment) {
      view.append(createSpan("muted", "This row has no alignment."));
      return;
    }
    // `annotate` aligns a domain with its intervals joined, and `search` a whole protein.
    const getQueryNumber = (index) =>
      row.intervals ? findResidue(row.intervals, index) : index + 1;
    const blocks = createBlocks(alignment, getQueryNumber, report.similarPairs);
    view.append(createElement("pre", { tabIndex: 0 }, blocks));
  });
  return view;
}

/** Return the residue number at the zero-based `index` of the joined `intervals`. */
function findResidue(intervals, index) {
  let remaining = index;
  for (const [first, last] of intervals) {
    if (remaining <= last - first) return first + remaining;
    remaining -= last - first + 1;
  }
  return NaN;
}

function createBlocks(alignment, getQueryNumber, similarPairs) {
  let { queryOffset, targetOffset } = alignment;
  const blocks = [];
  for (let start = 0; start < alignment.query.length; start += BLOCK_COLUMN_COUNT) {
    const query = alignment.query.slice(start, start + BLOCK_COLUMN_COUNT);
    const target = alignment.target.slice(start, start + BLOCK_COLUMN_COUNT);
    const marks = Array.from(query, (residue, index) =>
      markColumn(residue, target[index], similarPairs),
    ).join("");
    blocks.push(
      createDiv(
        "block",
        createSequenceLine("query", query, marks, queryOffset, getQueryNumber),
        createDiv("marks muted", " ".repeat("target ".length + NUMBER_WIDTH + 1) + marks),
        createSequenceLine("target", target, marks, targetOffset, (index) => index + 1),
      ),
    );
    queryOffset += countLetters(query);
    targetOffset += countLetters(target);
  }
  return blocks;
}

function markColumn(queryResidue, targetResidue, similarPairs) {
  if (queryResidue === targetResidue && queryResidue !== "X") return "|";
  return similarPairs.has(queryResidue + targetResidue) ? "+" : " ";
}

function countLetters(gapped) {
  return gapped.replaceAll(GAP, "").length;
}

/** `offset` is the number of residues before this line. A line of gaps has no numbers. */
function createSequenceLine(role, gapped, marks, offset, getNumber) {
  const letterCount = countLetters(gapped);
  const first = letterCount ? String(getNumber(offset)) : "";
  const last = letterCount ? String(getNumber(offset + letterCount - 1)) : "";
  const runs = Array.from(marks.matchAll(/\|+|\++| +/g), ({ 0: run, index }) => {
    const className = { "|": "identical", "+": "similar", " ": "" }[run[0]];
    return createSpan(className, gapped.slice(index, index + run.length));
  });
  const prefix = `${role.padEnd("target ".length)}${first.padStart(NUMBER_WIDTH)} `;
  return createDiv(role, createSpan("muted", prefix), runs, createSpan("muted", ` ${last}`));
}
