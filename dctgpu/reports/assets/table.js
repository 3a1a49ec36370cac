// A table that sorts, and whose rows expand. Only one page of it is in the document.

const PAGE_SIZE = 50;
const SORT_KEY_DIGITS = 10;

/**
 * A column has a `title`, a `className` and `getValue(item)`, which is what it sorts by and is
 * null or undefined if missing. It shows `render(item, table)`, else `format(value)`, else the value.
 */
class Table {
  /** `renderDetails(item, selection)` fills an expanded row; without it, rows do not expand. */
  constructor({ columns, noun, renderDetails = null, isNested = false }) {
    Object.assign(this, { columns, noun, renderDetails, isNested });
    this.items = [];
    this.sortedItems = [];
    this.sortColumn = null;
    this.isDescending = false;
    this.pageIndex = 0;
    this.rowByItem = new Map(); // of the current page
    this.headers = columns.map((column) => this.#createHeader(column));
    this.body = createElement("tbody", { onkeydown: (event) => this.#moveFocus(event) });
    this.pager = this.#createPager();
    const head = createElement("thead", {}, createElement("tr", {}, this.headers));
    const table = createElement("table", {}, head, this.body);
    this.element = createDiv("table", createDiv("scroller", table), this.pager);
  }

  setItems(items) {
    this.items = items;
    const column = this.sortColumn;
    this.sortedItems = column ? sortItems(items, column.getValue, this.isDescending) : items;
    this.#showPage(0);
  }

  /** Expand `item`, and pass `selection` to `renderDetails`. */
  expandItem(item, selection = null) {
    if (!this.rowByItem.has(item)) {
      this.#showPage(Math.floor(this.sortedItems.indexOf(item) / PAGE_SIZE));
    }
    const row = this.rowByItem.get(item);
    this.#collapseRow(row);
    const details = this.renderDetails(item, selection);
    const cell = createElement("td", { colSpan: this.columns.length }, details);
    row.after(createElement("tr", { className: "details" }, cell));
    row.querySelector(".toggle").setAttribute("aria-expanded", true);
  }

  /** Return whether `row` was expanded. */
  #collapseRow(row) {
    const isExpanded = Boolean(row.nextElementSibling?.matches(".details"));
    if (isExpanded) row.nextElementSibling.remove();
    row.querySelector(".toggle").setAttribute("aria-expanded", false);
    return isExpanded;
  }

  #createHeader(column) {
    const button = createButton({ onclick: () => this.#sortBy(column) }, column.title);
    const properties = { className: column.className, scope: "col", title: column.help ?? "" };
    return createElement("th", properties, button);
  }

  /** A column sorts best first, then the other way, and then not at all. */
  #sortBy(column) {
    const startsDescending = Boolean(column.startsDescending);
    if (column !== this.sortColumn) {
      this.sortColumn = column;
      this.isDescending = startsDescending;
    } else if (this.isDescending === startsDescending) {
      this.isDescending = !startsDescending;
    } else {
      this.sortColumn = null;
    }
    const direction = this.isDescending ? "descending" : "ascending";
    this.headers.forEach((header, index) => {
      header.setAttribute(
        "aria-sort",
        this.columns[index] === this.sortColumn ? direction : "none",
      );
    });
    this.setItems(this.items);
  }

  #createPager() {
    const createPageButton = (text, getPageIndex) =>
      createButton({ className: "control", onclick: () => this.#turnPage(getPageIndex()) }, text);
    this.status = createElement("span", {
      className: "status muted",
      attributes: { role: "status" },
    });
    this.backButtons = [
      createPageButton("First", () => 0),
      createPageButton("Previous", () => this.pageIndex - 1),
    ];
    this.forwardButtons = [
      createPageButton("Next", () => this.pageIndex + 1),
      createPageButton("Last", () => Infinity),
    ];
    return createDiv("pager", this.status, this.backButtons, this.forwardButtons);
  }

  #turnPage(pageIndex) {
    this.#showPage(pageIndex);
    this.body.querySelector(".toggle")?.focus({ preventScroll: true });
    if (this.element.getBoundingClientRect().top < 0) this.element.scrollIntoView();
  }

  #showPage(pageIndex) {
    const itemCount = this.sortedItems.length;
    const lastPageIndex = Math.max(Math.ceil(itemCount / PAGE_SIZE) - 1, 0);
    this.pageIndex = Math.min(pageIndex, lastPageIndex);
    const start = this.pageIndex * PAGE_SIZE;
    const pageItems = this.sortedItems.slice(start, start + PAGE_SIZE);
    this.rowByItem = new Map(pageItems.map((item) => [item, this.#createRow(item)]));
    this.body.replaceChildren(...this.rowByItem.values());
    const range = `${formatCount(start + 1)}–${formatCount(start + pageItems.length)} of `;
    this.status.textContent =
      (lastPageIndex ? range : "") + formatQuantity(itemCount, ...this.noun);
    for (const button of this.backButtons) button.disabled = this.pageIndex === 0;
    for (const button of this.forwardButtons) button.disabled = this.pageIndex === lastPageIndex;
    this.pager.hidden = this.isNested && lastPageIndex === 0;
  }

  #createRow(item) {
    const contents = this.columns.map((column) => {
      if (column.render) return column.render(item, this);
      const value = column.getValue(item) ?? null;
      return value === null ? null : (column.format ?? String)(value);
    });
    if (this.renderDetails) {
      const attributes = { "aria-expanded": false };
      contents[0] = createButton({ className: "toggle", attributes }, contents[0]);
    }
    const cells = this.columns.map((column, index) =>
      createElement("td", { className: column.className }, contents[index]),
    );
    const row = createElement("tr", { className: "item" }, cells);
    if (this.renderDetails) {
      row.classList.add("expandable");
      row.onclick = () => {
        const isSelectingText =
          !getSelection().isCollapsed && row.contains(getSelection().anchorNode);
        if (!isSelectingText && !this.#collapseRow(row)) this.expandItem(item);
      };
    }
    return row;
  }

  /** The arrow keys go from row to row, through the rows of nested tables too. */
  #moveFocus(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (this.isNested || !step || !event.target.matches(".toggle")) return;
    const toggles = [...this.body.querySelectorAll(".toggle")];
    toggles[toggles.indexOf(event.target) + step]?.focus();
    event.preventDefault();
  }
}

/** Return a stably sorted copy of `items`. Missing values come last in both directions. */
function sortItems(items, getValue, isDescending) {
  const keys = items.map((item) => createSortKey(getValue(item) ?? null));
  const sign = isDescending ? -1 : 1;
  const order = [...keys.keys()].filter((index) => keys[index] !== null);
  order.sort((left, right) => sign * ((keys[left] > keys[right]) - (keys[left] < keys[right])));
  const missingItems = items.filter((_, index) => keys[index] === null);
  return order.map((index) => items[index]).concat(missingItems);
}

const sortKeyByText = new Map();

/** Numbers in text are padded, so that `c.2` precedes `c.10`. `Intl.Collator` is too slow. */
function createSortKey(value) {
  if (typeof value !== "string") return value;
  if (!sortKeyByText.has(value)) {
    const padDigits = (digits) => digits.padStart(SORT_KEY_DIGITS, "0");
    sortKeyByText.set(value, value.toLowerCase().replace(/\d+/g, padDigits));
  }
  return sortKeyByText.get(value);
}
