// Finds cards by what they show and by the names of their tensors. `op:NAME` is that operator
// exactly, in the graph on show.

function wordsOf(card) {
  const tensors = [...card.results, ...card.operands.map(({ tensor }) => tensor).filter(tensor => tensor.kind)];
  const shown = [card.operator, card.title, card.main?.op, card.main?.attributes.activation, card.name, card.about];
  return [...shown, ...card.aliases, ...tensors.map(tensor => tensor.name)].join("\n").toLowerCase();
}

function matches(query) {
  const { graph, model } = state.pane, wanted = query.toLowerCase();
  if (query.startsWith("op:")) return operatorsOf(graph).filter(card => card.operator.toLowerCase() === wanted.slice(3));
  const graphs = query ? [graph, ...model.graphs.filter(other => other !== graph)] : [];
  return graphs.flatMap(each => drawingOf(each).cards).filter(card => (card.words ??= wordsOf(card)).includes(wanted));
}

function searchFor(text) {
  if ($("search").value !== text) $("search").value = text;
  const query = text.trim(), isExact = card => [card.name, ...card.aliases].some(name => name.toLowerCase() === query.toLowerCase());
  state.found = matches(query);
  if (state.found.length) return goToMatch(Math.max(state.found.findIndex(isExact), 0));
  $("count").textContent = query ? "no match" : "";
  for (const pane of state.panes) pane.redraw();
}

function goToMatch(index) {
  const { found } = state;
  state.match = (index + found.length) % found.length;
  $("count").textContent = `${state.match + 1} of ${found.length}`;
  goTo(found[state.match], { isRemembered: false });
}
