// Decodes the data of `page.py` into proteins and rows, whose fields have the columns' names.

const UNANNOTATED = "unannotated";
const DISORDERED = "disordered";

async function decodeText(encoded) {
  const binary = atob(encoded);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).text();
}

/** Return an object for each row of `columns`, with its `index`. */
function createRecords(columns) {
  const entries = Object.entries(columns).map(([name, column]) => [
    name,
    Array.isArray(column) ? column : column.indices.map((index) => column.values[index]),
  ]);
  // Copies of one template share their layout, which keeps them small and fast.
  const template = Object.fromEntries([["index", 0], ...entries.map(([name]) => [name, null])]);
  return Array.from({ length: entries[0]?.[1].length ?? 0 }, (_, index) => {
    const record = { ...template, index };
    for (const [name, values] of entries) record[name] = values[index];
    return record;
  });
}

/** Return the report: each protein has its `rows`, and each row its `protein`. */
async function loadReport() {
  const data = JSON.parse(await decodeText(getElement("data").textContent));
  const proteins = createRecords(data.proteins);
  const rows = data.command === "domains" ? listDomainRows(proteins) : createRecords(data.rows);
  for (const protein of proteins) protein.rows = [];
  for (const row of rows) {
    row.protein = proteins[row.protein];
    row.protein.rows.push(row);
  }
  if (data.command === "search") proteins.forEach(completeQuery);
  else proteins.forEach(completeAnnotatedProtein);
  return {
    ...data,
    proteins,
    rows,
    hasField: (name) => name in data.rows,
    similarPairs: new Set(data.similarPairs),
    loadAlignment: createAlignmentLoader(data.alignmentBlockSize),
  };
}

/** Return the table of `domains` in the form of `annotate`: a row for each domain or region. */
function listDomainRows(proteins) {
  return proteins.flatMap((protein) => {
    const domains = splitList(protein.domains).map((text, index) => ({
      protein: protein.index,
      query_domain: text,
      domain_id: `${protein.id}_${index + 1}`,
      label: null,
      ordinal: index + 1,
    }));
    const regions = splitList(protein.disordered).map((text, index) => ({
      protein: protein.index,
      query_domain: text,
      domain_id: `${protein.id}_disordered_${index + 1}`,
      label: DISORDERED,
      ordinal: null,
    }));
    const getStart = (row) => parseInt(row.query_domain, 10);
    return [...domains, ...regions].sort((left, right) => getStart(left) - getStart(right));
  });
}

function completeAnnotatedProtein(protein) {
  for (const row of protein.rows) {
    row.intervals = parseIntervals(row.query_domain);
    row.size = countResidues(row.intervals);
  }
  const countSelected = (isSelected) =>
    computeSum(protein.rows.filter(isSelected), (row) => row.size);
  protein.length ??= countSelected(() => true);
  protein.domainCount = protein.rows.filter(isDomain).length;
  protein.labelledCount = countSelected(isLabelled);
  protein.disorderedCount = Math.min(
    countSelected((row) => !isDomain(row)),
    protein.length,
  );
}

function completeQuery(protein) {
  protein.hitCount = protein.rows.length + protein.omitted_count;
  protein.bestHit = protein.rows[0];
  protein.rows.forEach((row, index) => {
    row.rank ??= index + 1;
  });
}

function isDomain(row) {
  return row.label !== DISORDERED;
}

function isLabelled(row) {
  return Boolean(row.label) && row.label !== UNANNOTATED && row.label !== DISORDERED;
}

/** Return the label of a domain of `annotate`, or of a hit's target; null without one. */
function getLabel(row) {
  return isLabelled(row) ? row.label : (row.target_label ?? null);
}

function getLabelName(row) {
  return row.label_name || row.target_label_name || null;
}

/** Return a function that resolves to a row's alignment, or null. It decodes only that block. */
function createAlignmentLoader(blockSize) {
  let encodedBlocks;
  return async (row) => {
    encodedBlocks ??= getElement("alignments").textContent.split("\n");
    const encoded = encodedBlocks[Math.floor(row.index / blockSize)];
    const line = encoded && (await decodeText(encoded)).split("\n")[row.index % blockSize];
    if (!line) return null;
    const [queryOffset, targetOffset, query, target] = line.split(" ");
    return { queryOffset: Number(queryOffset), targetOffset: Number(targetOffset), query, target };
  };
}
