// The table of a graph's layers. A click on a heading sorts by it, the worst first.

const ROWS = 300;

function tableColumns(cards) {
  const words = (label, of) => ({ label, of, text: value => tail(value, 44) });
  return [
    { label: "#", isNumber: true, of: (card, at) => at, text: String },
    words("Layer", card => card.name),
    words("Operator", card => card.title),
    ...(cards.some(markOf) ? [words("Mark", card => markOf(card)?.label)] : []),
    ...state.measures.map(measure => ({ ...measure, isNumber: true, descends: !measure.isDecibels })),
    words("Output", card => card.results[0] && typeText(card.results[0].type)),
  ];
}

function fillTable() {
  if ($("table").hidden || !state.pane.graph) return;
  const cards = operatorsOf(state.pane.graph), columns = tableColumns(cards);
  const by = Math.max(0, columns.findIndex(column => column.label === state.sort.label));
  const descends = Boolean(columns[by].descends) !== Boolean(state.sort.isReversed);
  const rows = cards.map((card, at) => ({ card, values: columns.map(column => column.of(card, at)) }));
  const { compare } = new Intl.Collator("en", { numeric: true });
  rows.sort(({ values: { [by]: a } }, { values: { [by]: b } }) => {
    if (a == null || b == null) return (a == null) - (b == null);
    return (descends ? -1 : 1) * (columns[by].isNumber ? (a > b) - (a < b) : compare(a, b));
  });
  const heading = ({ label, isNumber }, at) => {
    const cell = make("th", isNumber ? "number" : "", link(label, () => {
      state.sort = { label, isReversed: at === by && !state.sort.isReversed };
      fillTable();
      $("table").querySelectorAll("th button")[at].focus();
    }));
    if (at === by) cell.ariaSort = descends ? "descending" : "ascending";
    return cell;
  };
  const tableRow = ({ card, values }) => {
    const cells = columns.map((column, at) => {
      const text = figureText(column, values[at]);
      return make("td", column.isNumber ? "number" : "", column.label === "Operator" ? make("button", "", text) : text);
    });
    return Object.assign(make("tr", card === state.chosen ? "chosen" : "", cells), { card, title: card.name, onclick: () => goTo(card) });
  };
  const more = button => make("tr", "", Object.assign(make("td", "", button), { colSpan: columns.length }));
  const head = make("thead", "", make("tr", "", columns.map(heading)));
  $("table").replaceChildren(make("table", "", head, make("tbody", "", paged(rows, tableRow, ROWS, more))));
}

function showTable(isShown = $("table").hidden) {
  $("table").hidden = !isShown;
  $("list").ariaPressed = isShown;
  fillTable();
  for (const pane of state.panes) if (pane.graph) pane.move({});
}
