// What is on show and what is chosen, and the ways to change that.

const state = { panes: [], pane: null, chosen: null, found: [], match: 0, measure: null, showIR: false, sort: {} };

const paneOf = graph => state.panes.find(pane => pane.model === graph.model);

function choose(card, pane = card ? paneOf(card.graph) : state.pane) {
  const other = state.panes.find(each => each !== pane), isSameTable = state.listed === pane.drawing;
  Object.assign(state, { chosen: card, pane, listed: pane.drawing });
  for (const each of state.panes) {
    each.element.classList.toggle("active", each === pane);
    each.linked = [];
    each.redraw();
  }
  const linked = card && other ? counterparts(card, other.model) : [];
  if (linked.length) {
    if (other.graph !== linked[0].graph) other.show(linked[0].graph);
    other.linked = linked;
    other.centre(closest(card, linked));
  }
  const parts = card ? cardDetails(card, other) : graphDetails(pane.graph);
  $("details").replaceChildren(...parts.flat().filter(Boolean));
  $("details").scrollTop = 0;
  $("legend").replaceChildren(...legend(pane.graph));
  if (!isSameTable) fillTable();
  for (const each of $("table").querySelectorAll("tbody tr")) each.classList.toggle("chosen", each.card === card);
}

function goTo(card, { isRemembered = true } = {}) {
  const pane = paneOf(card.graph);
  if (pane.graph !== card.graph) {
    if (isRemembered) remember(card.graph);
    pane.show(card.graph);
  }
  pane.centre(card);
  choose(card);
}

function enter(graph, caller) {
  const pane = paneOf(graph);
  if (caller) graph.enteredFrom = caller;
  if (pane.graph !== graph) remember(graph);
  pane.show(graph);
  choose(null, pane);
}

const leave = pane => pane.caller && goTo(cardOf(pane.caller));

// Each change of graph is a step of the browser's history, but not in a notebook, whose own it is.
function remember(next) {
  if (window !== window.top) return;
  const pane = paneOf(next), side = state.panes.indexOf(pane), { graphs } = pane.model;
  const node = pane.graph.nodes.indexOf(state.chosen?.main);
  history.replaceState({ side, graph: graphs.indexOf(pane.graph), node, view: { ...pane.view } }, "");
  history.pushState({ side, graph: graphs.indexOf(next) }, "");
}

function restore({ side, graph: at, node, view }) {
  const pane = state.panes[side], graph = pane?.model.graphs[at];
  if (!graph) return; // The step is from before the file was written anew.
  pane.show(graph);
  pane.move(view ?? {});
  choose(graph.nodes[node] ? cardOf(graph.nodes[node]) : null, pane);
}

function stepThroughCards(step) {
  const { cards } = state.pane.drawing, at = cards.indexOf(state.chosen);
  if (cards.length) goTo(cards.at(at < 0 ? Math.min(step, 0) : (at + step) % cards.length));
}

function colourBy(index) {
  $("colour").selectedIndex = index;
  state.measure = state.measures[index - 1] ?? null;
  state.sort = { label: state.measure?.label };
  fillTable();
  choose(state.chosen);
}

function showLevel(showIR) {
  const node = state.chosen?.main;
  Object.assign(state, { showIR, chosen: null });
  $("level").selectedIndex = +showIR;
  for (const pane of state.panes) pane.show(pane.graph ?? pane.model.graphs[0]);
  searchFor("");
  if (node) goTo(cardOf(node));
  else choose(null);
}

function start() {
  const page = JSON.parse($("data").textContent), results = page.results ?? [];
  document.title = $("title").textContent = page.models.map(model => model.title).join(" → ");
  page.models.forEach(readModel);
  const panes = page.models.map(model => new Pane(model, page.models.length > 1));
  const faults = new Map(results.flatMap(result => Object.entries(result.faults)).filter(([name]) => name));
  Object.assign(state, { page, panes, pane: panes[0], faults, measures: makeMeasures(results) });
  $("panes").append(...panes.map(pane => pane.element));
  const labels = ["operator", ...state.measures.map(measure => measure.label)];
  $("colour").append(...labels.map(label => make("option", "", `Colour: ${label}`)));
  const hasFigures = results.some(result => result.figures.length);
  showTable(hasFigures);
  listen();
  showLevel(Boolean(page.showIR));
  if (hasFigures) colourBy(1);
}
