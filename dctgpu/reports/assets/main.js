// Fills the page, and connects the toolbar to the tables.

const PAGE_TITLES = {
  annotate: "Domain annotation",
  search: "Homology search",
  domains: "Domains",
};

function showHeadings(report) {
  const { query, database, source, licence, citation } = report.provenance;
  const title = PAGE_TITLES[report.command] + (query ? ` of ${query}` : "");
  document.title = title;
  getElement("title").textContent = title;
  getElement("command").textContent = `dctgpu ${report.command}`;
  getElement("subtitle").textContent = database ? `against ${database}` : "";
  const facts = [
    ["Made with", `dctgpu ${report.version}`],
    ["Database source", source],
    ["Licence", licence],
    ["Citation", citation],
  ];
  getElement("footer").append(createFactList(facts));
}

/** Say what the report omits of the command's output. */
function showNotice(report) {
  const sentences = [];
  if (report.isTruncated) {
    sentences.push(
      `This report holds the first ${formatQuantity(report.proteins.length, "protein")}.`,
    );
  }
  const limitedQuery = report.proteins.find((protein) => protein.omitted_count);
  if (limitedQuery) {
    sentences.push(
      `At most ${formatQuantity(limitedQuery.rows.length, "hit")} of each query are listed.`,
    );
  }
  getElement("notice").textContent = [...sentences, "The command's main output has all rows."].join(
    " ",
  );
  getElement("notice").hidden = sentences.length === 0;
}

function showLegend(report) {
  const entries = [["disordered", "disordered"]];
  if (report.command === "annotate") entries.unshift(["unannotated", "no label"]);
  const createEntry = ([className, text]) => createSpan("", createSwatch({ className }), text);
  appendChildren(getElement("legend"), entries.map(createEntry));
}

/** The table of proteins and the table of rows, of which one is shown, with their shared filters. */
class Results {
  constructor(report) {
    const isSearch = report.command === "search";
    const proteinTable = new Table({
      columns: listProteinColumns(report),
      noun: isSearch ? ["query", "queries"] : ["protein"],
      renderDetails: (protein, selectedRow) => createProteinDetails(report, protein, selectedRow),
    });
    this.report = report;
    this.label = null;
    this.views = [
      { key: "proteins", title: isSearch ? "Queries" : "Proteins", table: proteinTable },
      { key: "rows", title: isSearch ? "Hits" : "Domains", table: createRowTable(report, false) },
    ];
    for (const view of this.views) {
      view.button = createButton(
        { className: "control", onclick: () => this.showView(view) },
        view.title,
      );
      getElement("views").append(view.button);
    }
    for (const id of ["text-filter", "evalue-filter", "probability-filter"]) {
      getElement(id).oninput = () => this.updateTable();
    }
    getElement("label-filter").onclick = () => {
      this.selectLabel(null);
      getElement("text-filter").focus();
    };
    getElement("evalue-control").hidden = !report.hasField("evalue");
    getElement("probability-control").hidden = !report.hasField("probability");
    this.showView(this.views[0]);
    if (report.proteins.length === 1) proteinTable.expandItem(report.proteins[0]);
  }

  showView(selectedView) {
    this.view = selectedView;
    for (const view of this.views) view.button.setAttribute("aria-pressed", view === selectedView);
    this.updateTable();
    getElement("results").replaceChildren(selectedView.table.element);
  }

  /** Show only the rows with exactly this `label`; null shows all. */
  selectLabel(label) {
    this.label = label;
    getElement("label-filter").hidden = label === null;
    getElement("label-filter").textContent = label;
    this.updateTable();
  }

  updateTable() {
    const filtered = applyFilters(this.report, {
      text: getElement("text-filter").value,
      maxEvalue: readNumber(getElement("evalue-filter")),
      minProbability: readNumber(getElement("probability-filter")),
      label: this.label,
    });
    this.view.table.setItems(filtered[this.view.key]);
  }
}

function focusFilterOnSlash(event) {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  getElement("text-filter").focus();
}

async function showReport() {
  const report = await loadReport();
  assignHues(
    report.proteins,
    countLabels(report.rows).map((entry) => entry.label),
  );
  showHeadings(report);
  showNotice(report);
  showLegend(report);
  const results = new Results(report);
  appendChildren(
    getElement("summary"),
    createSummary(report, (label) => results.selectLabel(label)),
  );
  document.addEventListener("keydown", focusFilterOnSlash);
  getElement("loading").hidden = true;
  document.querySelector("main").hidden = false;
}

showReport().catch((error) => {
  getElement("loading").textContent = `This report cannot be shown: ${error}`;
  throw error;
});
