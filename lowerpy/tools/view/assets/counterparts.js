// Finds what a layer of one model is in the other.
// A conversion keeps the names of the tensors that survive it. So a layer's counterparts are those
// that make the first such tensors after it, back to the surviving tensors before them.

// The layout pass adds the new order of the axes to a tensor's name, and the quantizer a remark.
const baseName = name => name.replace(/(@\d+(,\d+)+| \(equalized\))+$/, "");

function namesOf(card) {
  const names = card.kind === "op" ? card.results.map(tensor => baseName(tensor.name)) : [];
  const outputs = card.to.filter(edge => edge.target.kind === "output").map(edge => edge.target.name);
  return card.kind === "op" ? [...names, ...outputs].filter(Boolean) : [];
}

function makersByName(graph) {
  const pairs = () => operatorsOf(graph).flatMap(card => namesOf(card).map(name => [name, card]));
  return (drawingOf(graph).byName ??= Map.groupBy(pairs(), ([name]) => name));
}

// The graph of `model` that shares the most names with `graph`.
function counterpartGraph(graph, model) {
  const sameKey = model.graphs.find(other => other.keys.some(key => graph.keys.includes(key)));
  if (sameKey || graph === graph.model.graphs[0]) return sameKey ?? model.graphs[0];
  const names = [...makersByName(graph).keys()];
  const shared = model.graphs.map(other => names.filter(name => makersByName(other).has(name)).length);
  return model.graphs[shared.indexOf(Math.max(1, ...shared))];
}

const closest = (card, others) => others.find(other => other.family === card.family) ?? others.at(-1);

function counterparts(card, model) {
  const graph = counterpartGraph(card.graph, model);
  if (!graph) return [];
  if (card.kind !== "op") {
    const [own, others] = [card.graph, graph].map(each => drawingOf(each).cards.filter(end => end.kind === card.kind));
    return [others.find(end => end.name === card.name) ?? (own.length === others.length && others[own.indexOf(card)])].filter(Boolean);
  }
  const [own, others] = [card.graph, graph].map(operatorsOf);
  const here = makersByName(card.graph), there = makersByName(graph);
  const isCopy = own.length === others.length && own.every((each, at) => each.operator === others[at].operator);
  if (isCopy && !namesOf(card).length) return [others[own.indexOf(card)]];

  const after = new Set([card]), found = new Set();
  for (const each of after) {
    const kept = namesOf(each).filter(name => there.has(name));
    for (const name of kept) for (const [, maker] of there.get(name)) found.add(maker);
    if (!kept.length) for (const edge of each.to) after.add(edge.target);
  }
  for (const each of found) {
    for (const { source } of each.from) {
      if (source.kind === "op" && !namesOf(source).some(name => here.has(name))) found.add(source);
    }
  }
  return others.filter(each => found.has(each));
}
